<?php

// Loads the package, and each library from REDRIVE_TEST_VENDOR if it is there, or else its stand-in.

declare(strict_types=1);

spl_autoload_register(static function (string $class): void {
    $file = __DIR__ . '/../../../../../../packages/php/src/' . strtr(substr($class, 8), '\\', '/') . '.php';
    if (str_starts_with($class, 'Redrive\\') && is_file($file)) {
        require $file;
    }
});
if (getenv('REDRIVE_TEST_VENDOR')) {
    require getenv('REDRIVE_TEST_VENDOR') . '/autoload.php';
}
if (!interface_exists(Psr\Log\LoggerInterface::class)) {
    require 'Psr/Log/autoload.php';
}

/** Adds a line to the file that the test reads. */
function record(string $line): void
{
    file_put_contents('runs', "{$line}\n", FILE_APPEND);
}

/** Whether this is one of the first so many calls with this name, in any process. */
function isAmongFirst(int $count, string $name): bool
{
    file_put_contents("count-{$name}", '.', FILE_APPEND);
    return strlen(file_get_contents("count-{$name}")) <= $count;
}
