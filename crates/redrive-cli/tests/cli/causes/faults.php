<?php

// Fails with the fault that is named, at the given depth of calls, with the given value.

declare(strict_types=1);

[, $fault, $depth, $value] = $argv;

function wrap(callable $action): void
{
    try {
        $action();
    } catch (Throwable $error) {
        throw new RuntimeException('cannot charge', 0, $error);
    }
}

function charge(int $cents): int
{
    return $cents;
}

function grow(int $size): void
{
    ini_set('memory_limit', '8M');
    for ($kept = [];;) {
        $kept[] = str_repeat('x', $size);
    }
}

function call(int $left, callable $action): void
{
    $left > 0 ? call($left - 1, $action) : $action();
}

$faults = [
    'plain' => fn () => throw new DomainException("order '$value' has no lines"),
    'null-a' => fn () => (null)->total(),
    'null-b' => fn () => (null)->email(),
    'previous-a' => fn () => wrap(fn () => wrap(fn () => json_decode($value, flags: JSON_THROW_ON_ERROR))),
    'previous-b' => fn () => wrap(fn () => intdiv(1, 0)),
    'lines-a' => fn () => throw new LogicException("the order is not valid\nemail is required\nSee the manual"),
    'lines-b' => fn () => throw new LogicException("the order is not valid\ntotal is negative\nSee the manual"),
    'type' => fn () => $depth > 0 ? eval('charge("x");') : charge($value),
    'class' => fn () => new App\Mailer(),
    'require' => fn () => require '/missing/autoload.php',
    'syntax' => fn () => eval('$total = (1,;'),
    'memory' => fn () => $depth > 0 ? grow(1000) : eval('ini_set("memory_limit", "8M"); str_repeat("x", 1 << 30);'),
    'redeclare' => fn () => eval('function charge() {}'),
    'trigger' => fn () => trigger_error('the ledger is closed', E_USER_ERROR),
    'logged' => function () {
        fwrite(STDERR, (string) new UnexpectedValueException('the bank is down'));
        exit(1);
    },
];

if ($depth > 0) {
    trigger_error('the old API is going away', E_USER_DEPRECATED);
    $unused = $faults['no such key'];
}
call((int) $depth, $faults[$fault]);
