<?php

// An application on the real Symfony Messenger.
// It is run as `php messenger.php send ORDER DELAY_MS`, `fail ORDER` or `consume COUNT`.

declare(strict_types=1);

namespace App;

use RuntimeException;
use Symfony\Component\Messenger as M;

foreach (['Messenger', 'Messenger/Bridge/Redis', 'Messenger/Bridge/Amqp', 'Serializer', 'PropertyAccess'] as $part) {
    require_once "Symfony/Component/{$part}/autoload.php";
}

final class Charge
{
    public function __construct(public int $order, public string $note = 'žluťoučký "kůň" \\ /')
    {
    }
}

function charge(Charge $charge): void
{
    file_put_contents('runs', "charge {$charge->order} {$charge->note}\n", FILE_APPEND);
}

function receipt(Charge $charge): void
{
    file_put_contents('runs', "receipt {$charge->order}\n", FILE_APPEND);
}

$serializer = getenv('SERIALIZER') === 'json'
    ? M\Transport\Serialization\Serializer::create()
    : new M\Transport\Serialization\PhpSerializer();
$handlers = new M\Handler\HandlersLocator([Charge::class => ['App\charge', 'App\receipt']]);
$bus = new M\MessageBus([new M\Middleware\HandleMessageMiddleware($handlers)]);

$dsn = (string) getenv('DSN');
$factory = str_starts_with($dsn, 'amqp')
    ? new M\Bridge\Amqp\Transport\AmqpTransportFactory()
    : new M\Bridge\Redis\Transport\RedisTransportFactory();
$transport = $factory->createTransport($dsn, str_starts_with($dsn, 'amqp') ? [] : ['delete_after_ack' => true], $serializer);
$number = (int) $argv[2];
if ($argv[1] === 'send') {
    $transport->send(new M\Envelope(new Charge($number), [new M\Stamp\DelayStamp((int) $argv[3])]));
} elseif ($argv[1] === 'fail') {
    $details = new M\Stamp\ErrorDetailsStamp(RuntimeException::class, 0, 'the bank is down');
    $sent = new M\Stamp\SentToFailureTransportStamp('async');
    $transport->send(new M\Envelope(new Charge($number), [$details, new M\Stamp\RedeliveryStamp(3), $sent]));
}
while ($argv[1] === 'consume' && $number > 0) {
    foreach ($transport->get() as $envelope) {
        // With these Messenger would not retry it, and would drop it if it failed.
        if ($envelope->last(M\Stamp\RedeliveryStamp::class) ?? $envelope->last(M\Stamp\SentToFailureTransportStamp::class)) {
            throw new RuntimeException('it still has the stamps of its failure');
        }
        $bus->dispatch($envelope->with(new M\Stamp\ReceivedStamp('async')));
        $transport->ack($envelope);
        $number--;
    }
    usleep(10_000);
}
