<?php

// Stands in for the parts of Vortos that the package uses, as far as it depends on their behaviour.
// The type checker reads it too.

declare(strict_types=1);

namespace Vortos\Foundation\Contract {
    interface PackageInterface
    {
    }
}

namespace Vortos\Tracing\Contract {
    interface TracingInterface
    {
        /** @param array<array-key, string> $headers */
        public function extractContext(array $headers): void;
    }
}

namespace Vortos\Domain\Event {
    final class EventEnvelope
    {
        public function __construct(public string $eventId)
        {
        }
    }
}

namespace Vortos\Cache\Contract {
    interface AtomicCacheInterface
    {
        public function setNx(string $key, mixed $value, int $ttl): bool;

        public function get(string $key, mixed $default = null): mixed;

        public function set(string $key, mixed $value, null|int|\DateInterval $ttl = null): bool;

        public function has(string $key): bool;

        public function delete(string $key): bool;

        public function clear(): bool;

        /**
         * @param iterable<string> $keys
         * @return iterable<string, mixed>
         */
        public function getMultiple(iterable $keys, mixed $default = null): iterable;

        /** @param iterable<string, mixed> $values */
        public function setMultiple(iterable $values, null|int|\DateInterval $ttl = null): bool;

        /** @param iterable<string> $keys */
        public function deleteMultiple(iterable $keys): bool;
    }
}

namespace Vortos\Messaging\ValueObject {
    final class ReceivedMessage
    {
        /** @param array<array-key, string> $headers */
        public function __construct(
            public string $id,
            public string $payload,
            public array $headers,
            public string $transportName,
            public \DateTimeImmutable $receivedAt,
        ) {
        }
    }
}

namespace Vortos\Messaging\Contract {
    interface ProducerInterface
    {
    }

    interface ConsumerInterface
    {
        /** @param callable(\Vortos\Messaging\ValueObject\ReceivedMessage): void $handler */
        public function consume(string $consumerName, callable $handler): void;
    }

    interface ConsumerLocatorInterface
    {
        public function get(string $consumerName): ConsumerInterface;
    }
}

namespace Vortos\Messaging\Registry {
    final class HandlerRegistry
    {
        /** @param array<string, array<string, array<array{handlerId: string, ...}>>> $handlers */
        public function __construct(private array $handlers)
        {
        }

        /** @return array<string, array<array{handlerId: string, ...}>> */
        public function allForConsumer(string $consumerName): array
        {
            return $this->handlers[$consumerName] ?? [];
        }
    }

    /**
     * @psalm-type Consumer = array{transport: string, groupId: string, parallelism?: int, inProcess?: bool,
     *     retry?: array<string, mixed>, kafka?: array<string, mixed>}
     */
    final class ConsumerRegistry
    {
        /** @param array<array-key, Consumer> $consumers */
        public function __construct(private array $consumers)
        {
        }

        /** @return Consumer */
        public function get(string $name): array
        {
            return $this->consumers[$name] ?? throw new \RuntimeException("no consumer '{$name}'");
        }

        /** @return array<array-key, Consumer> */
        public function all(): array
        {
            return $this->consumers;
        }
    }

    final class TransportRegistry
    {
        public function __construct(private array $transports)
        {
        }

        /**
         * @return array{dsn: string, subscription: array{topic: string}, security: array{
         *     sasl?: array{mechanism: string, username: string}, ssl?: array<string, string|bool>}}
         */
        public function get(string $name): array
        {
            return $this->transports[$name];
        }
    }
}

namespace Vortos\Messaging\Retry {
    final class RetryPolicy
    {
        public function __construct(public int $maxAttempts, public int $delayMs, public int $maxReplayLimit)
        {
        }

        /** @param array<string, mixed> $config */
        public static function fromArray(array $config): self
        {
            $config += ['maxAttempts' => 3, 'initialDelay' => 500, 'maxReplayLimit' => 10];
            return new self($config['maxAttempts'], $config['initialDelay'], $config['maxReplayLimit']);
        }
    }

    final class RetryDelayCalculator
    {
    }

    final class RetryDecider
    {
        public function shouldRetry(RetryPolicy $policy, int $tries): bool
        {
            return $policy->maxAttempts >= $tries;
        }

        public function getDelayMs(RetryPolicy $policy, int $tries): int
        {
            return $policy->delayMs;
        }
    }
}

namespace Vortos\Messaging\Serializer\Exception {
    final class DeserializationException extends \RuntimeException
    {
    }
}

namespace Vortos\Messaging\Serializer {
    final class JsonSerializer
    {
    }

    final class SerializerLocator
    {
    }
}

namespace Vortos\Messaging\Upcasting {
    interface UpcasterInterface
    {
    }
}

namespace Vortos\Messaging\Middleware {
    interface MiddlewareInterface
    {
    }

    final class MiddlewareStack
    {
        public function __construct(public array $middleware)
        {
        }
    }
}

namespace Vortos\Messaging\DeadLetter {
    final class DeadLetterWriter
    {
        public function __construct(public \Doctrine\DBAL\Connection $table, public \Psr\Log\LoggerInterface $logger)
        {
        }
    }
}

namespace Vortos\Messaging\Hook {
    use Symfony\Component\DependencyInjection\ServiceLocator;
    use Throwable;
    use Vortos\Domain\Event\EventEnvelope;

    enum HandlerOutcome: string
    {
        case AttemptFailed = 'attempt_failed';
        case DeadLettered = 'dead_lettered';
        case DiscardedReplayLimit = 'discarded_replay';
        case SkippedIdempotent = 'skipped_idempotent';
        case Succeeded = 'succeeded';
        case SucceededAfterRetries = 'succeeded_retried';
    }

    final class HookDescriptor
    {
        public const AFTER_CONSUME = 'after_consume';
        public const AFTER_HANDLER = 'after_handler';
        public const BEFORE_HANDLER = 'before_handler';
    }

    final class HookRegistry
    {
        /** @param array<string, list<array<string, mixed>>> $hooks */
        public function __construct(public array $hooks)
        {
        }
    }

    final class HookRunner
    {
        public function __construct(private HookRegistry $registry, private ServiceLocator $services, object $logger)
        {
        }

        public function runBeforeHandler(EventEnvelope $event, string $consumer, string $handler): void
        {
            $this->call(HookDescriptor::BEFORE_HANDLER, func_get_args());
        }

        public function runAfterHandler(
            EventEnvelope $event,
            string $consumer,
            string $handler,
            HandlerOutcome $outcome,
            int $tries,
            float $latencyMs,
            ?Throwable $error,
        ): void {
            $this->call(HookDescriptor::AFTER_HANDLER, func_get_args());
        }

        public function runAfterConsume(EventEnvelope $event, string $consumer, ?Throwable $error): void
        {
            $this->call(HookDescriptor::AFTER_CONSUME, func_get_args());
        }

        private function call(string $type, array $arguments): void
        {
            $this->services->get($this->registry->hooks[$type][0]['serviceId'])(...$arguments);
        }
    }
}

namespace Vortos\Messaging\Runtime {
    use Symfony\Component\Messenger\Envelope;
    use Throwable;
    use Vortos\Domain\Event\EventEnvelope;
    use Vortos\Messaging\Hook\HandlerOutcome;
    use Vortos\Messaging\Serializer\Exception\DeserializationException;
    use Vortos\Messaging\ValueObject\ReceivedMessage;

    /** A runner that has been told to stop, and so makes one try for each handler. */
    final class ConsumerRunner
    {
        private string $replaySecret = '';
        private bool $isStopping = false;

        public function __construct(
            private object $handlerRegistry,
            private object $serializerLocator,
            private object $middlewareStack,
            private object $deadLetterWriter,
            private object $producer,
            private object $cache,
            private object $consumerLocator,
            private object $logger,
            private object $handlerLocator,
            private object $retryDecider,
            private object $consumerRegistry,
            private object $hookRunner,
            private array $wireEventMap,
            private array $upcasterMap,
            private ?object $tracer = null,
        ) {
        }

        public function setReplaySecret(string $secret): void
        {
            $this->replaySecret = $secret;
        }

        public function stop(): void
        {
            $this->isStopping = true;
        }

        public function run(string $name): void
        {
            $this->isStopping || throw new \LogicException('the real runner would make retries of its own');
            $source = $this->consumerLocator->get($name);
            $source->consume($name, function (ReceivedMessage $record) use ($source, $name): void {
                $event = $this->decode($record);
                $event === null ? $source->reject($record) : $this->deliver($name, $record->headers, $event);
            });
        }

        private function decode(ReceivedMessage $record): ?object
        {
            [$name, $version] = preg_split('/\.v(?=\d+$)/', $record->headers['payload_type']);
            if (!isset($this->wireEventMap[$name])) {
                $this->logger->error('Unknown wire contract');
                return null;
            }
            try {
                $fields = json_decode($record->payload, true);
                $upcaster = $this->upcasterMap[$name][$version] ?? null;
                return new $this->wireEventMap[$name](...($upcaster ? (new $upcaster())->upcast($fields) : $fields));
            } catch (Throwable $cause) {
                $error = new DeserializationException($record->payload, 0, $cause);
                $this->logger->error('Failed to deserialize message', ['exception' => $error]);
                return null;
            }
        }

        private function deliver(string $consumer, array $headers, object $event): void
        {
            $envelope = new EventEnvelope($headers['event_id']);
            $handlers = $this->handlerRegistry->allForConsumer($consumer)[$event::class] ?? [];
            foreach (array_column($handlers, 'handlerId') as $id) {
                $this->hookRunner->runBeforeHandler($envelope, $consumer, $id);
                $tell = fn (HandlerOutcome $outcome, ?Throwable $error = null)
                    => $this->hookRunner->runAfterHandler($envelope, $consumer, $id, $outcome, 1, 0.0, $error);
                $claim = "vortos_idempotency_{$id}_{$envelope->eventId}";
                if (!$this->cache->setNx($claim, true, 60)) {
                    $tell(HandlerOutcome::SkippedIdempotent);
                } elseif ($this->replaySecret !== '' && ($headers['x-vortos-global-replays'] ?? 0) > 10) {
                    $tell(HandlerOutcome::DiscardedReplayLimit);
                } elseif (($error = $this->call($this->handlerLocator->get($id), $event)) === null) {
                    $tell(HandlerOutcome::Succeeded);
                } else {
                    $tell(HandlerOutcome::AttemptFailed, $error);
                    $this->cache->delete($claim);
                    if (!$this->bury($consumer, $event, $headers)) {
                        return;
                    }
                    $tell(HandlerOutcome::DeadLettered, $error);
                }
            }
            $handlers && $this->hookRunner->runAfterConsume($envelope, $consumer, null);
        }

        private function call(object $handler, object $event): ?Throwable
        {
            try {
                $next = static fn (Envelope $envelope): Envelope => $handler->handle($event) ?? $envelope;
                $this->middlewareStack->middleware[0]->handle(new Envelope($event), $next);
                return null;
            } catch (Throwable $error) {
                return $error;
            }
        }

        private function bury(string $consumer, object $event, array $headers): bool
        {
            $this->deadLetterWriter->logger->critical('Message dead-lettered');
            try {
                $this->deadLetterWriter->table->insert('failed', []);
            } catch (Throwable) {
                $this->logger->critical('The dead letter was not written');
                return false;
            }
            $this->producer->produce($this->consumerRegistry->get($consumer)['dlq'], $event, $headers);
            return true;
        }
    }
}
