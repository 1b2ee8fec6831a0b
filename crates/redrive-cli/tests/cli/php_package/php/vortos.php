<?php

// A Vortos application. Its argument is a consumer's name, `config`, or `own` for Vortos itself to run the
// messages in the file `messages`.

declare(strict_types=1);

namespace App;

use DateInterval;
use DateTimeImmutable;
use Psr\Log\AbstractLogger;
use RuntimeException;
use Symfony\Component\DependencyInjection\ServiceLocator;
use Symfony\Component\Messenger\Envelope;
use Vortos\Cache\Contract\AtomicCacheInterface;
use Vortos\Messaging\Contract;
use Vortos\Messaging\DeadLetter\DeadLetterWriter;
use Vortos\Messaging\Hook;
use Vortos\Messaging\Middleware;
use Vortos\Messaging\Registry;
use Vortos\Messaging\Retry;
use Vortos\Messaging\Runtime\ConsumerRunner;
use Vortos\Messaging\Serializer;
use Vortos\Messaging\Upcasting\UpcasterInterface;
use Vortos\Messaging\ValueObject\ReceivedMessage;

require __DIR__ . '/autoload.php';
$isReal = class_exists(ConsumerRunner::class);
if (!$isReal) {
    class_exists(ServiceLocator::class) || require __DIR__ . '/stand-ins/vortos-dependencies.php';
    require __DIR__ . '/stand-ins/vortos.php';
}

/** It says how many times each handler is to throw, or -1 to be killed once. */
final class OrderPlaced
{
    public function __construct(public string $order, public int $charge = 0, public int $mail = 0)
    {
    }
}

final class OrderViewed
{
}

final class NumberToOrder implements UpcasterInterface
{
    public function upcast(array $payload): array
    {
        return ['order' => "order-{$payload['number']}"];
    }
}

final class Handler
{
    public function __construct(private string $name)
    {
    }

    public function handle(OrderPlaced $event): void
    {
        record("run {$this->name} {$event->order}");
        $times = $event->{$this->name};
        if (isAmongFirst(abs($times), $this->name . $event->order)) {
            $times < 0 ? posix_kill(getmypid(), SIGKILL) : throw new RuntimeException("{$this->name} is down");
        }
    }
}

final class Transaction implements Middleware\MiddlewareInterface
{
    public function handle(Envelope $envelope, callable $next): Envelope
    {
        record('begin');
        $envelope = $next($envelope);
        record('commit');
        return $envelope;
    }
}

/** It is shared between processes, as Redis is. */
final class FileCache implements AtomicCacheInterface
{
    public function setNx(string $key, mixed $value, int $ttl): bool
    {
        return !$this->has($key) && $this->set($key, $value);
    }

    public function get(string $key, mixed $default = null): mixed
    {
        return $this->has($key) ? json_decode(file_get_contents($key)) : $default;
    }

    public function set(string $key, mixed $value, null|int|DateInterval $ttl = null): bool
    {
        return (bool) file_put_contents($key, json_encode($value));
    }

    public function has(string $key): bool
    {
        return file_exists('cache-is-down') ? throw new RuntimeException('the cache is down') : file_exists($key);
    }

    public function delete(string $key): bool
    {
        return unlink($key);
    }

    public function clear(): bool
    {
        return false;
    }

    public function getMultiple(iterable $keys, mixed $default = null): iterable
    {
        return [];
    }

    public function setMultiple(iterable $values, null|int|DateInterval $ttl = null): bool
    {
        return false;
    }

    public function deleteMultiple(iterable $keys): bool
    {
        return false;
    }
}

/** Takes the place of Kafka and of the database. */
final class Outside extends \Doctrine\DBAL\Connection implements
    Contract\ProducerInterface,
    Contract\ConsumerInterface,
    Contract\ConsumerLocatorInterface
{
    public function __construct()
    {
    }

    public function insert(string $table, array $data, array $types = []): int
    {
        return (int) touch('failed-rows');
    }

    public function produce(string $transportName, object $payload, array $headers = []): void
    {
        record("produce {$transportName}");
    }

    public function produceBatch(string $transportName, array $payloads, array $headers = []): void
    {
    }

    public function get(string $consumerName): Contract\ConsumerInterface
    {
        return $this;
    }

    public function consume(string $consumerName, callable $handler): void
    {
        foreach (file('messages') as $line) {
            ['payload' => $payload, 'headers' => $headers] = json_decode($line, true);
            $handler(new ReceivedMessage('', json_encode($payload), $headers, $consumerName, new DateTimeImmutable()));
        }
    }

    public function stop(): void
    {
    }

    public function acknowledge(ReceivedMessage $message): void
    {
    }

    public function reject(ReceivedMessage $message, bool $requeue = false): void
    {
    }
}

$logger = new class extends AbstractLogger {
    public function log($level, $message, array $context = []): void
    {
        $level === 'critical' && record("log {$message}");
    }
};
$hooks = [
    'before_handler' => static fn ($event, $consumer, $handler) => record("before {$handler}"),
    'after_handler' => static fn ($event, $consumer, $handler, $outcome, $tries)
        => record("after {$handler} {$outcome->value} {$tries}"),
    'after_consume' => static fn () => record('consumed'),
];
$hook = static fn (string $type): array
    => [['hookType' => $type, 'serviceId' => $type, 'on' => Hook\HandlerOutcome::cases()]];
$handler = static fn (string $id): array => [
    'handlerId' => $id,
    'serviceId' => $id,
    'method' => 'handle',
    'idempotent' => false,
    'parameters' => [['type' => 'event']],
];
$handlers = [OrderPlaced::class => [$handler('charge'), $handler('mail')]];
$consumer = static fn (int $retries, int $delayMs, array $more = []): array => $more + [
    'transport' => 'plain',
    'groupId' => 'billing & co',
    'retry' => ['maxAttempts' => $retries, 'backoff' => 'fixed', 'initialDelay' => $delayMs],
    'dlq' => 'orders.dlq',
    'kafka' => [],
];
$consumers = new Registry\ConsumerRegistry([
    'orders' => $consumer(2, 1),
    'slow.orders' => $consumer(5, 3_600_000, ['transport' => 'secure', 'parallelism' => 4]),
    'inline' => $consumer(0, 0, ['inProcess' => true]),
]);
$plain = ['dsn' => 'kafka://127.0.0.1:1,kafka://127.0.0.1:2', 'subscription' => ['topic' => 'orders']];
$sasl = ['mechanism' => 'PLAIN', 'username' => 'shop', 'password' => 'open-sesame'];
$transports = new Registry\TransportRegistry([
    'plain' => $plain,
    'secure' => $plain + ['security' => ['sasl' => $sasl, 'ssl' => ['verify_peer' => false]]],
]);

$outside = new Outside();
$runner = new ConsumerRunner(
    handlerRegistry: new Registry\HandlerRegistry(['orders' => $handlers, 'slow.orders' => $handlers]),
    serializerLocator: new Serializer\SerializerLocator([new Serializer\JsonSerializer()]),
    middlewareStack: new Middleware\MiddlewareStack([new Transaction()]),
    deadLetterWriter: new DeadLetterWriter($outside, $logger),
    producer: $outside,
    cache: new FileCache(),
    consumerLocator: $outside,
    logger: $logger,
    handlerLocator: new ServiceLocator([
        'charge' => static fn () => new Handler('charge'),
        'mail' => static fn () => new Handler('mail'),
    ]),
    retryDecider: new Retry\RetryDecider(new Retry\RetryDelayCalculator()),
    consumerRegistry: $consumers,
    hookRunner: new Hook\HookRunner(
        new Hook\HookRegistry(array_map($hook, array_combine(array_keys($hooks), array_keys($hooks)))),
        new ServiceLocator(array_map(static fn (callable $hook) => static fn () => $hook, $hooks)),
        $logger,
    ),
    wireEventMap: ['order.placed' => OrderPlaced::class, 'order.viewed' => OrderViewed::class],
    upcasterMap: ['order.placed' => [1 => NumberToOrder::class]],
);
$runner->setReplaySecret('secret');

match ($argv[1]) {
    'library' => print($isReal ? 'real' : 'stand-in'),
    'sign' => print(hash_hmac('sha256', $argv[2], 'secret')),
    'config' => print((new \Redrive\Vortos\Config($consumers, $transports))->toml()),
    'none' => null,
    'own' => $runner->run('orders'),
    default => (new \Redrive\Vortos\Consumer($runner))->run($argv[1]),
};
