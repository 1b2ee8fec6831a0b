<?php

declare(strict_types=1);

namespace Redrive\Vortos;

use Redrive\Pipe;
use Redrive\Progress;
use Vortos\Messaging\Contract\ConsumerInterface;
use Vortos\Messaging\Contract\ConsumerLocatorInterface;
use Vortos\Messaging\Registry\ConsumerRegistry;
use Vortos\Messaging\Retry\RetryPolicy;
use Vortos\Messaging\Runtime\ConsumerRunner;
use Vortos\Messaging\ValueObject\ReceivedMessage;

/** Feeds Vortos's own runner from the pipe, in place of its Kafka consumer. */
final class Consumer implements ConsumerInterface, ConsumerLocatorInterface
{
    private readonly RunnerCopy $copy;
    private ?Attempt $attempt = null;

    public function __construct(ConsumerRunner $runner, private readonly Pipe $pipe = new Pipe())
    {
        $this->copy = new RunnerCopy($runner);
    }

    /** Handles the named consumer's messages until the worker has no more for this process. */
    public function run(string $consumerName): void
    {
        // A runner that has been told to stop makes no retries of its own.
        $this->copy->runner->stop();
        $this->copy->replace('consumerLocator', $this);
        $this->copy->runner->run($consumerName);
    }

    public function get(string $consumerName): ConsumerInterface
    {
        return $this;
    }

    public function consume(string $consumerName, callable $handler): void
    {
        /** @var ConsumerRegistry $consumers */
        $consumers = $this->copy->original('consumerRegistry');
        $policy = RetryPolicy::fromArray($consumers->get($consumerName)['retry'] ?? []);
        while (($call = $this->pipe->read()) !== []) {
            foreach ($call as $message) {
                $this->attempt = new Attempt($this->copy, $consumerName, $policy, new Progress($this->pipe, $message));
                $this->attempt->run($handler);
            }
        }
    }

    /** The worker stops this process by closing its input. */
    public function stop(): void
    {
    }

    /** The attempt answers once the runner has returned. */
    public function acknowledge(ReceivedMessage $message): void
    {
    }

    public function reject(ReceivedMessage $message, bool $requeue = false): void
    {
        if ($this->attempt !== null) {
            $this->attempt->isRejected = true;
        }
    }
}
