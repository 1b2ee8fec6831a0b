<?php

declare(strict_types=1);

namespace Redrive\Symfony\Consume;

use Redrive\Message;
use Redrive\Outcome;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Event\WorkerMessageFailedEvent;

/**
 * A message that Messenger's worker has been given, and what has been decided about it since.
 *
 * @internal
 */
final class Delivery
{
    public ?WorkerMessageFailedEvent $failure = null;
    /** The envelope that Messenger would have sent again. */
    public ?Envelope $retry = null;
    /** What the retry strategy said. It is not asked about recoverable and unrecoverable exceptions. */
    public ?bool $isRetryable = null;
    /** False if the exception or the application's own strategy named the delay. */
    public bool $waitsByPolicy = false;

    public function __construct(public readonly Message $message, public readonly Envelope $envelope)
    {
    }

    /** What follows the failure. `Retry` with no attempts left makes it dead as exhausted. */
    public function outcome(): Outcome
    {
        return match (true) {
            $this->retry !== null => Outcome::Retry,
            // A listener of the application's has sent it again by itself.
            $this->failure?->willRetry() === true => Outcome::Discard,
            $this->isRetryable === false => Outcome::Retry,
            default => Outcome::Permanent,
        };
    }

    /** The number of attempts that makes Redrive agree with Messenger, or null if its policy does. */
    public function attempts(): ?int
    {
        $hasAttemptsLeft = $this->message->attempt < $this->message->maxAttempts;
        if ($this->retry !== null) {
            return $hasAttemptsLeft ? null : 0;
        }
        return $hasAttemptsLeft && $this->isRetryable === false ? $this->message->attempt : null;
    }
}
