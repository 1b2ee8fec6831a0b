<?php

declare(strict_types=1);

namespace Redrive\Symfony\Consume;

use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\MessageBusInterface;
use Symfony\Component\Messenger\RoutableMessageBus;
use Symfony\Component\Messenger\Stamp\FlushBatchHandlersStamp;
use Symfony\Component\Messenger\Stamp\StampInterface;

/**
 * Makes every flush of batch handlers a forced one. A handler that held on to its messages would wait for ever, since
 * no more come until those are answered.
 *
 * @internal
 */
final class ForcedFlushBus extends RoutableMessageBus
{
    public function __construct(private readonly MessageBusInterface $bus)
    {
    }

    /**
     * @param StampInterface[] $stamps
     * @mago-expect analysis:incompatible-parameter-name The parent and its interface differ.
     */
    public function dispatch(object $message, array $stamps = []): Envelope
    {
        if ($message instanceof Envelope && $message->last(FlushBatchHandlersStamp::class) !== null) {
            $message = $message->with(new FlushBatchHandlersStamp(true));
        }
        return $this->bus->dispatch($message, $stamps);
    }

    public function getMessageBus(string $busName): MessageBusInterface
    {
        return $this->bus instanceof RoutableMessageBus ? new self($this->bus->getMessageBus($busName)) : $this;
    }
}
