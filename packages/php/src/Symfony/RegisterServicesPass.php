<?php

declare(strict_types=1);

namespace Redrive\Symfony;

use Redrive\Symfony\Command\ConfigCommand;
use Redrive\Symfony\Command\ConsumeCommand;
use Redrive\Symfony\Command\ReturnCommand;
use Redrive\Symfony\Command\RunCommand;
use Redrive\Symfony\Config\ConfigFile;
use Redrive\Symfony\Config\SettingsReader;
use Redrive\Symfony\Consume\ForcedFlushBus;
use Redrive\Symfony\Consume\Session;
use Redrive\Symfony\Transport\SchemaFilter;
use Redrive\Symfony\Transport\TransportFactory;
use Symfony\Component\DependencyInjection\Argument\ServiceLocatorArgument;
use Symfony\Component\DependencyInjection\Compiler\CompilerPassInterface;
use Symfony\Component\DependencyInjection\ContainerBuilder;
use Symfony\Component\DependencyInjection\ContainerInterface;
use Symfony\Component\DependencyInjection\Definition;
use Symfony\Component\DependencyInjection\Reference;

/** Registers the bundle's services. They are made from Messenger's, which exist only once extensions have loaded. */
final class RegisterServicesPass implements CompilerPassInterface
{
    private const MESSENGER_CONSUME = 'console.command.messenger_consume_messages';
    private const RETRY_LISTENER = 'messenger.retry.send_failed_message_for_retry_listener';
    private const FAILURE_LISTENER = 'messenger.failure.send_failed_message_to_failure_transport_listener';

    public function process(ContainerBuilder $container): void
    {
        $container->register('redrive.transport_factory', TransportFactory::class)
            ->setArguments([self::optional('doctrine')])
            ->addTag('messenger.transport_factory');
        $container->register('redrive.schema_filter', SchemaFilter::class)->addTag('doctrine.dbal.schema_filter');
        if (!$container->hasDefinition(self::MESSENGER_CONSUME)) {
            return;
        }

        $reader = new SettingsReader($container);
        $serializers = new ServiceLocatorArgument($reader->serializers());
        // Encoded, or the container would put the values of variables in place of their names.
        $settings = base64_encode(serialize($reader->settings()));
        $container->register('redrive.config_file', ConfigFile::class)
            ->setArguments([$settings, new Reference('container.getenv'), '%kernel.project_dir%']);
        $container->register('redrive.session', Session::class)
            ->setArguments([
                $serializers,
                new Reference('messenger.retry_strategy_locator'),
                $reader->transportsWithOwnRetryStrategy(),
                new Reference('event_dispatcher'),
                [self::optional(self::RETRY_LISTENER), self::optional(self::FAILURE_LISTENER)],
                self::optional('logger'),
            ])
            ->addTag('monolog.logger', ['channel' => 'messenger']);

        // The arguments of Messenger's command differ by version, but all start with the bus and the receivers.
        $arguments = array_values($container->getDefinition(self::MESSENGER_CONSUME)->getArguments());
        self::command($container, 'consume', ConsumeCommand::class, 'Handle the messages that `redrive work` passes in')
            ->setArguments([
                new Reference('redrive.session'),
                new Definition(ForcedFlushBus::class, [new Reference('messenger.routable_message_bus')]),
                array_slice($arguments, 2),
            ])
            ->addTag('monolog.logger', ['channel' => 'messenger']);
        self::command($container, 'return', ReturnCommand::class, 'Give the messages passed in back to Messenger')
            ->setArguments([
                $serializers,
                new Reference('messenger.receiver_locator'),
                $reader->failureTransports() ?? new ServiceLocatorArgument([]),
            ]);
        self::command($container, 'config', ConfigCommand::class, "Print the redrive.toml for Messenger's transports")
            ->setArguments([new Reference('redrive.config_file')]);
        self::command($container, 'run', RunCommand::class, "Run redrive with the application's variables")
            ->setArguments([new Reference('redrive.config_file'), '%kernel.project_dir%']);
    }

    private static function command(ContainerBuilder $container, string $name, string $class, string $does): Definition
    {
        return $container->register("redrive.command.{$name}", $class)
            ->addTag('console.command', ['command' => "redrive:{$name}", 'description' => $does]);
    }

    private static function optional(string $id): Reference
    {
        return new Reference($id, ContainerInterface::NULL_ON_INVALID_REFERENCE);
    }
}
