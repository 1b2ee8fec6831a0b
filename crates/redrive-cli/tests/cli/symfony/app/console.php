<?php

// What bin/console runs in a test's folder, which has the .env file. VENDOR is the folder of the libraries.

declare(strict_types=1);

namespace App;

use Symfony\Bundle\FrameworkBundle\Console\Application;
use Symfony\Component\Dotenv\Dotenv;

require getenv('VENDOR') . '/autoload.php';
spl_autoload_register(static function (string $class): void {
    $file = __DIR__ . '/../../../../../../packages/php/src/' . strtr(substr($class, strlen('Redrive\\')), '\\', '/') . '.php';
    if (str_starts_with($class, 'Redrive\\') && is_file($file)) {
        require $file;
    }
});
foreach (['messages', 'services', 'handlers', 'commands', 'doctrine', 'kernel'] as $part) {
    require __DIR__ . "/{$part}.php";
}

(new Dotenv())->load('.env');
(new Application(new Kernel($_SERVER['APP_ENV'], $_SERVER['APP_ENV'] === 'dev')))->run();
