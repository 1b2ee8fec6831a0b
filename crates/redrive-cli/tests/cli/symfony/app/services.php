<?php

// Services that write what they see into the journal, which is what the tests compare.

declare(strict_types=1);

namespace App;

use Psr\Log\AbstractLogger;
use Symfony\Component\EventDispatcher\EventSubscriberInterface;
use Symfony\Component\Messenger as M;
use Symfony\Contracts\Service\ResetInterface;
use Throwable;

function journal(string $label, string $what): void
{
    file_put_contents('journal', "{$label}: {$what}\n", FILE_APPEND);
}

final class Tenant implements ResetInterface
{
    public string $name = 'nobody';

    public function reset(): void
    {
        $this->name = 'nobody';
    }
}

/** It is also Doctrine's logger, to see the pings. */
final class Listener extends AbstractLogger implements EventSubscriberInterface
{
    private static ?string $current = null;

    public static function getSubscribedEvents(): array
    {
        return [
            M\Event\WorkerMessageReceivedEvent::class => 'onMessage',
            M\Event\WorkerMessageHandledEvent::class => 'onMessage',
            M\Event\WorkerMessageFailedEvent::class => 'onMessage',
            M\Event\WorkerMessageRetriedEvent::class => 'onMessage',
            M\Event\WorkerRunningEvent::class => 'onRunning',
            M\Event\WorkerStartedEvent::class => 'onStarted',
            M\Event\WorkerStoppedEvent::class => 'onStopped',
        ];
    }

    public function onMessage(M\Event\AbstractWorkerMessageEvent $event): void
    {
        $envelope = $event->getEnvelope();
        self::$current = $envelope->getMessage()->label;
        $what = strtolower(preg_replace('/.*WorkerMessage|Event$/', '', $event::class));
        $what .= " on {$event->getReceiverName()}, retries " . M\Stamp\RedeliveryStamp::getRetryCountFromEnvelope($envelope);
        if ($event instanceof M\Event\WorkerMessageFailedEvent) {
            $what .= ', ' . $event->getThrowable()::class . ($event->willRetry() ? ', will retry' : ', for good');
        } elseif ($event instanceof M\Event\WorkerMessageReceivedEvent) {
            $what .= ', seen ' . ($envelope->last(SeenStamp::class)->times ?? 0);
            $what .= ', after ' . ($envelope->last(M\Stamp\ErrorDetailsStamp::class)?->getExceptionClass() ?? 'no error');
            $event->shouldHandle(self::$current !== 'unwanted');
        }
        journal(self::$current, $what);
    }

    public function onRunning(M\Event\WorkerRunningEvent $event): void
    {
        if (!$event->isWorkerIdle()) {
            journal('worker', 'running');
        }
        self::$current = null;
    }

    public function onStarted(M\Event\WorkerStartedEvent $event): void
    {
        journal('worker', 'started on ' . implode($event->getWorker()->getMetadata()->getTransportNames()));
    }

    public function onStopped(M\Event\WorkerStoppedEvent $event): void
    {
        journal('worker', 'stopped on ' . implode($event->getWorker()->getMetadata()->getTransportNames()));
    }

    public function log($level, $message, array $context = []): void
    {
        if (self::$current !== null && ($context['sql'] ?? '') === 'SELECT 1') {
            journal(self::$current, 'pinged');
        }
    }
}

/** Adds a stamp in each attempt, which the next one must see. */
final class CountingMiddleware implements M\Middleware\MiddlewareInterface
{
    public function handle(M\Envelope $envelope, M\Middleware\StackInterface $stack): M\Envelope
    {
        if ($envelope->last(M\Stamp\ReceivedStamp::class) && !$envelope->getMessage() instanceof Order) {
            $envelope = $envelope->with(new SeenStamp(($envelope->last(SeenStamp::class)->times ?? 0) + 1));
        }
        return $stack->next()->handle($envelope, $stack);
    }
}

/** As for another system's messages: the body is the label, and there are no headers. */
final class OwnSerializer implements M\Transport\Serialization\SerializerInterface
{
    public function decode(array $encodedEnvelope): M\Envelope
    {
        return new M\Envelope(new Order($encodedEnvelope['body']));
    }

    public function encode(M\Envelope $envelope): array
    {
        return ['body' => $envelope->getMessage()->label];
    }
}

/** More retries than Redrive's preset has, or none. */
final class OwnRetryStrategy implements M\Retry\RetryStrategyInterface
{
    public function isRetryable(M\Envelope $message, ?Throwable $throwable = null): bool
    {
        $retries = M\Stamp\RedeliveryStamp::getRetryCountFromEnvelope($message);
        return str_ends_with($message->getMessage()->label, 'patiently') && $retries < 5;
    }

    public function getWaitingTime(M\Envelope $message, ?Throwable $throwable = null): int
    {
        return 10;
    }
}
