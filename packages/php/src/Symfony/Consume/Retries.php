<?php

declare(strict_types=1);

namespace Redrive\Symfony\Consume;

use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Retry\RetryStrategyInterface;
use Symfony\Component\Messenger\Transport\Sender\SenderInterface;
use Throwable;

/**
 * The strategy and the sender of Messenger's retry listener. It notes what the listener decides, and sends nothing.
 *
 * So each version keeps its own rules for recoverable and unrecoverable exceptions, and its events and logs.
 *
 * @internal
 */
final class Retries implements RetryStrategyInterface, SenderInterface
{
    /** @param bool $isOwn The strategy is a service of the application's, which no policy in a file can replace. */
    public function __construct(
        private readonly PipeReceiver $receiver,
        private readonly RetryStrategyInterface $strategy,
        private readonly bool $isOwn,
    ) {
    }

    public function isRetryable(Envelope $message, ?Throwable $throwable = null): bool
    {
        $delivery = $this->receiver->delivery($message);
        if ($delivery === null) {
            return false;
        }
        return $delivery->isRetryable = $this->isOwn
            ? $this->strategy->isRetryable($message, $throwable)
            : $delivery->message->attempt < $delivery->message->maxAttempts;
    }

    public function getWaitingTime(Envelope $message, ?Throwable $throwable = null): int
    {
        $delivery = $this->receiver->delivery($message);
        if ($delivery !== null) {
            $delivery->waitsByPolicy = !$this->isOwn;
        }
        return $this->strategy->getWaitingTime($message, $throwable);
    }

    public function send(Envelope $envelope): Envelope
    {
        $delivery = $this->receiver->delivery($envelope);
        if ($delivery !== null) {
            $delivery->retry = $envelope;
        }
        return $envelope;
    }
}
