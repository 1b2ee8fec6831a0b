<?php

declare(strict_types=1);

namespace Redrive\Symfony\Config;

use ReflectionClass;
use Symfony\Component\DependencyInjection\ContainerBuilder;
use Symfony\Component\DependencyInjection\Definition;
use Symfony\Component\DependencyInjection\Reference;
use Symfony\Component\Messenger\Handler\BatchHandlerInterface;

/**
 * Reads Messenger's and Doctrine's settings while the container is built, when variables are still only names.
 *
 * @internal
 * @phpstan-type TransportSettings array{dsn: string, options: array<string, mixed>, retry: ?list<int|float|string>,
 *     isFailure: bool, hasBatches: bool, hasOwnSerializer: bool}
 * @phpstan-type HandlerTag array{from_transport?: ?string, handles?: ?string, method?: ?string}
 * @phpstan-type Settings array{transports: array<array-key, TransportSettings>,
 *     connections: array<string, array<string, scalar>>, defaultConnection: string}
 */
final class SettingsReader
{
    private const TRANSPORT = 'messenger.transport.';
    private const FAILURE_LISTENER = 'messenger.failure.send_failed_message_to_failure_transport_listener';
    private const SERIALIZERS = ['messenger.transport.native_php_serializer', 'messenger.transport.symfony_serializer'];
    private const CONNECTION_PARAMETERS = ['url', 'driver', 'host', 'port', 'user', 'password', 'dbname', 'path',
        'unix_socket', 'sslmode', 'sslrootcert', 'sslcert', 'sslkey', 'dbname_suffix'];

    /** @var array<array-key, Definition> Those of `framework.messenger.transports`, by name. */
    private array $transports = [];

    public function __construct(private readonly ContainerBuilder $container)
    {
        foreach (array_keys($container->findTaggedServiceIds('messenger.receiver')) as $id) {
            $definition = $container->getDefinition($id);
            $factory = $definition->getFactory();
            if (is_array($factory) && $factory[1] === 'createTransport' && str_starts_with($id, self::TRANSPORT)) {
                $this->transports[substr($id, strlen(self::TRANSPORT))] = $definition;
            }
        }
    }

    /** @return array<string, Reference> */
    public function serializers(): array
    {
        /** @var array<string, Reference> */
        return array_map(static fn (Definition $transport): mixed => $transport->getArgument(2), $this->transports);
    }

    /** The locator of each transport's failure transport. */
    public function failureTransports(): mixed
    {
        return $this->container->hasDefinition(self::FAILURE_LISTENER)
            ? $this->container->getDefinition(self::FAILURE_LISTENER)->getArgument(0)
            : null;
    }

    /** @return list<string> */
    public function transportsWithOwnRetryStrategy(): array
    {
        $names = array_map(strval(...), array_keys($this->transports));
        return array_values(array_filter($names, fn (string $name): bool => $this->retry($name) === null));
    }

    /** @return Settings In its strings, a variable is its expression between two `Variables::MARK`. */
    public function settings(): array
    {
        $transports = [];
        foreach ($this->transports as $name => $definition) {
            /** @var list<array{is_failure_transport?: bool}> $tags */
            $tags = $definition->getTag('messenger.receiver');
            $transports[$name] = [
                'dsn' => $definition->getArgument(0),
                'options' => $definition->getArgument(1),
                'retry' => $this->retry((string) $name),
                'isFailure' => $tags[0]['is_failure_transport'] ?? false,
                'hasBatches' => $this->hasBatchHandler((string) $name),
                'hasOwnSerializer' => !$this->isMessengersSerializer((string) $definition->getArgument(2)),
            ];
        }
        $bag = $this->container->getParameterBag();
        $settings = [
            'transports' => $transports,
            'connections' => $this->connections(),
            'defaultConnection' => $bag->has('doctrine.default_connection') ? '%doctrine.default_connection%' : '',
        ];
        /** @var Settings */
        return $this->container->resolveEnvPlaceholders(
            $bag->unescapeValue($bag->resolveValue($settings)),
            Variables::MARK . '%s' . Variables::MARK,
        );
    }

    /** @return ?list<mixed> Retries, delay, multiplier, longest delay and, from Symfony 7.1, jitter. */
    private function retry(string $transport): ?array
    {
        $id = "messenger.retry.multiplier_retry_strategy.{$transport}";
        return $this->container->hasDefinition($id)
            ? array_values($this->container->getDefinition($id)->getArguments())
            : null;
    }

    private function isMessengersSerializer(string $id): bool
    {
        while ($this->container->hasAlias($id)) {
            $id = (string) $this->container->getAlias($id);
        }
        return in_array($id, self::SERIALIZERS, true);
    }

    private function hasBatchHandler(string $transport): bool
    {
        /** @var array<string, list<HandlerTag>> $handlers */
        $handlers = $this->container->findTaggedServiceIds('messenger.message_handler');
        foreach ($handlers as $id => $tags) {
            $name = $this->container->getDefinition($id)->getClass() ?? $id;
            $class = $this->container->getReflectionClass($name, false);
            if ($class === null || !$class->isSubclassOf(BatchHandlerInterface::class)) {
                continue;
            }
            foreach ($tags as $tag) {
                $from = isset($tag['from_transport']) ? [$tag['from_transport']] : $this->routes($class, $tag);
                // With no route, another application may send it to any transport.
                if ($from === [] || array_intersect($from, [$transport, self::TRANSPORT . $transport]) !== []) {
                    return true;
                }
            }
        }
        return false;
    }

    /**
     * @param ReflectionClass<object> $handler
     * @param HandlerTag $tag
     * @return list<string> The transports to which the handler's message is routed by its own name.
     */
    private function routes(ReflectionClass $handler, array $tag): array
    {
        $method = $tag['method'] ?? '__invoke';
        $parameters = $handler->hasMethod($method) ? $handler->getMethod($method)->getParameters() : [];
        /** @var array<string, list<string>> $routing */
        $routing = $this->container->getDefinition('messenger.senders_locator')->getArgument(0);
        return $routing[$tag['handles'] ?? (string) ($parameters[0] ?? null)?->getType()] ?? [];
    }

    /** @return array<string, array<array-key, mixed>> */
    private function connections(): array
    {
        /** @var array<string, string> $ids */
        $ids = $this->container->hasParameter('doctrine.connections')
            ? $this->container->getParameter('doctrine.connections')
            : [];
        $connections = [];
        foreach ($ids as $name => $id) {
            /** @var array{primary?: array<string, mixed>} $parameters */
            $parameters = $this->container->findDefinition($id)->getArgument(0);
            $parameters = array_filter(($parameters['primary'] ?? []) + $parameters, is_scalar(...));
            $connections[$name] = array_intersect_key($parameters, array_flip(self::CONNECTION_PARAMETERS));
        }
        return $connections;
    }
}
