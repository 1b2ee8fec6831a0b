<?php

declare(strict_types=1);

namespace Redrive\Symfony\Consume;

use LogicException;
use Psr\Container\ContainerInterface;
use Psr\Log\LoggerInterface;
use Redrive\Pipe;
use Symfony\Component\Console\Exception\InvalidArgumentException;
use Symfony\Component\DependencyInjection\ServiceLocator;
use Symfony\Component\EventDispatcher\EventDispatcherInterface;
use Symfony\Component\EventDispatcher\EventSubscriberInterface;
use Symfony\Component\Messenger\EventListener\SendFailedMessageForRetryListener;
use Symfony\Component\Messenger\Retry\RetryStrategyInterface;
use Symfony\Component\Messenger\Transport\Serialization\SerializerInterface;

/**
 * Puts the pipe in the place of one transport, for the rest of this process. To Messenger's command, this is the
 * locator of receivers.
 *
 * @internal
 */
final class Session implements ContainerInterface
{
    private ?PipeReceiver $receiver = null;

    /**
     * @param list<string> $withOwnStrategy The transports whose retry strategy is a service of the application's.
     * @param list<?EventSubscriberInterface> $replaced The listeners that send a failed message to a transport.
     */
    public function __construct(
        private readonly ContainerInterface $serializers,
        private readonly ContainerInterface $strategies,
        private readonly array $withOwnStrategy,
        private readonly EventDispatcherInterface $dispatcher,
        private readonly array $replaced,
        private readonly ?LoggerInterface $logger,
    ) {
    }

    public function open(string $transport, float $idleSeconds): PipeReceiver
    {
        if (!$this->has($transport)) {
            throw new InvalidArgumentException("Messenger has no transport \"{$transport}\".");
        }
        /** @var SerializerInterface $serializer */
        $serializer = $this->serializers->get($transport);
        /** @var RetryStrategyInterface $strategy */
        $strategy = $this->strategies->get($transport);
        $receiver = new PipeReceiver(new Pipe(), new Envelopes($serializer), $idleSeconds);
        $retries = new Retries($receiver, $strategy, in_array($transport, $this->withOwnStrategy, true));
        $locator = new ServiceLocator([$transport => static fn (): Retries => $retries]);

        foreach (array_filter($this->replaced) as $listener) {
            $this->dispatcher->removeSubscriber($listener);
        }
        $this->dispatcher->addSubscriber($receiver);
        $this->dispatcher->addSubscriber(
            new SendFailedMessageForRetryListener($locator, $locator, $this->logger, $this->dispatcher),
        );
        return $this->receiver = $receiver;
    }

    public function has(string $id): bool
    {
        return $this->serializers->has($id);
    }

    public function get(string $id): PipeReceiver
    {
        return $this->receiver ?? throw new LogicException('The session is not open.');
    }
}
