<?php

// A Hermes application. With the argument `own`, Hermes itself runs the messages in the file `messages`.

declare(strict_types=1);

namespace App;

use Closure;
use DateTimeInterface;
use Psr\Log\AbstractLogger;
use Psr\Log\LoggerInterface;
use RuntimeException;
use Throwable;
use Tomaj\Hermes;
use Tomaj\Hermes\MessageInterface;

require __DIR__ . '/autoload.php';
$isReal = class_exists(Hermes\Dispatcher::class);
$isReal || require __DIR__ . '/stand-ins/hermes.php';
$hasVeto = interface_exists(Hermes\Handler\RetryableHandlerInterface::class);

/** Its payload says, under its name, how many times to throw, or what else to do. */
class Plain implements Hermes\Handler\HandlerInterface
{
    private ?LoggerInterface $logger = null;

    public function __construct(private string $name)
    {
    }

    public function setLogger(LoggerInterface $logger): void
    {
        $this->logger = $logger;
    }

    public function handle(MessageInterface $message): bool
    {
        record("{$message->getId()} {$this->name} {$message->getRetries()}");
        $this->logger?->debug("from {$this->name}");
        $what = $message->getPayload()[$this->name] ?? 0;
        $times = [$message->getCreated(), $message->getExecuteAt()];
        return match ($what) {
            'false' => false,
            'times' => (bool) file_put_contents('times', json_encode($times)),
            'kill' => !isAmongFirst(1, 'kill') || posix_kill(getmypid(), SIGKILL),
            'deploy' => (bool) file_put_contents('shutdown', (string) getmypid()),
            'pid' => (bool) file_put_contents('pid', (string) getmypid()),
            default => isAmongFirst($what, $message->getId() . $this->name)
                ? throw new RuntimeException("{$this->name} is down")
                : true,
        };
    }
}

/** It opts in as in Hermes 5, which never asks `canRetry`. */
final class Retrying extends Plain
{
    public function __construct(string $name, private int $retries)
    {
        parent::__construct($name);
    }

    public function canRetry(): bool
    {
        return false;
    }

    public function maxRetry(): int
    {
        return $this->retries;
    }
}

$logger = new class extends AbstractLogger {
    public function log($level, $message, array $context = []): void
    {
        $line = preg_replace('/ priority:\d+$/', '', "{$message}");
        file_put_contents('log', "{$level} {$line} " . implode(',', array_keys($context)) . "\n", FILE_APPEND);
    }
};
$shutdown = new class implements Hermes\Shutdown\ShutdownInterface {
    public function shouldShutdown(DateTimeInterface $startTime): bool
    {
        return is_file('shutdown');
    }

    public function shutdown(?DateTimeInterface $shutdownTime = null): bool
    {
        return touch('shutdown');
    }
};

if (($argv[1] ?? '') === 'library') {
    exit($isReal ? ($hasVeto ? '6' : '5') : 'stand-in');
} elseif (($argv[1] ?? '') === 'own') {
    $dispatcher = new Hermes\Dispatcher(new class implements Hermes\Driver\DriverInterface {
        private array $retries = [];

        public function send(MessageInterface $message, int $priority = 100): bool
        {
            $this->retries[] = $message;
            return true;
        }

        public function setupPriorityQueue(string $name, int $priority): void
        {
        }

        public function wait(Closure $callback, array $priorities): void
        {
            foreach (file('messages') as $line) {
                ['type' => $type, 'payload' => $payload, 'key' => $id] = json_decode($line, true);
                for ($next = new Hermes\Message($type, $payload, $id); $next; $next = array_shift($this->retries)) {
                    $callback($next);
                }
            }
        }
    }, $logger, $shutdown);
} else {
    $dispatcher = new \Redrive\Hermes\Dispatcher($logger, $shutdown);
}

if ($hasVeto) {
    final class Vetoing extends Plain implements Hermes\Handler\RetryableHandlerInterface
    {
        public function canRetry(MessageInterface $message, Throwable $exception): bool
        {
            record("asked {$message->getRetries()}: {$exception->getMessage()}");
            return $message->getRetries() < 1;
        }

        public function maxRetry(): int
        {
            return PHP_INT_MAX;
        }
    }
    $dispatcher->registerHandler('veto', new Vetoing('a'));
}
$dispatcher->registerHandler('plain', new Plain('a'));
$dispatcher->registerHandler('retrying', new Retrying('a', 30));
$gone = new Plain('x');
$dispatcher->registerHandlers('several', [new Plain('a'), new Retrying('b', 2), $gone, new Plain('c')]);
$dispatcher->unregisterHandler('several', $gone);
$dispatcher->handle();
