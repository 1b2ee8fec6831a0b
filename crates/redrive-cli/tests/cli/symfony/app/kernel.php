<?php

// BROKER and SERIALIZER choose the variant. A file `framework.json` adds to the settings.

declare(strict_types=1);

namespace App;

use Doctrine\Bundle\DoctrineBundle\DoctrineBundle;
use Doctrine\DBAL\Logging\Middleware as QueryLog;
use Psr\Log\NullLogger;
use Redrive\Symfony\RedriveBundle;
use Symfony\Bundle\FrameworkBundle\FrameworkBundle;
use Symfony\Component\Config\Loader\LoaderInterface;
use Symfony\Component\DependencyInjection\ContainerBuilder;
use Symfony\Component\DependencyInjection\Reference;
use Symfony\Component\HttpKernel\Kernel as BaseKernel;

final class Kernel extends BaseKernel
{
    private const DATABASE = '%env(resolve:DATABASE_URL)%';

    public function getProjectDir(): string
    {
        return getcwd();
    }

    public function registerBundles(): iterable
    {
        $doctrine = class_exists(DoctrineBundle::class) ? [new DoctrineBundle()] : [];
        return [new FrameworkBundle(), ...$doctrine, new RedriveBundle()];
    }

    public function registerContainerConfiguration(LoaderInterface $loader): void
    {
        $loader->load(function (ContainerBuilder $container): void {
            $more = is_file('framework.json') ? json_decode(file_get_contents('framework.json'), true) : [];
            $container->loadFromExtension('framework', array_replace_recursive($this->framework(), $more));
            $this->services($container);
            if (!class_exists(DoctrineBundle::class)) {
                Registry::register($container, self::DATABASE);
                return;
            }
            $mapping = ['type' => 'attribute', 'dir' => __DIR__, 'prefix' => 'App', 'is_bundle' => false];
            $container->loadFromExtension('doctrine', [
                'dbal' => ['url' => self::DATABASE],
                'orm' => ['mappings' => ['App' => $mapping]],
            ]);
        });
    }

    private function framework(): array
    {
        $transport = static fn (string $name): array => ['dsn' => '%env(MESSENGER_TRANSPORT_DSN)%', 'options' => match ($_SERVER['BROKER']) {
            'doctrine' => ['queue_name' => $name, 'use_notify' => false, 'redeliver_timeout' => $name === 'async' ? 1 : 3600],
            'redis' => ['stream' => "{$_SERVER['PREFIX']}.{$name}", 'group' => 'billing', 'delete_after_ack' => false],
            'amqp' => [
                'exchange' => ['name' => "{$_SERVER['PREFIX']}.{$name}"],
                'queues' => ["{$_SERVER['PREFIX']}.{$name}.queue" => null],
            ],
            'redrive' => [],
        }];
        $middleware = ['middleware' => ['router_context', 'doctrine_ping_connection', CountingMiddleware::class]];
        $serializer = $_SERVER['SERIALIZER'] === 'json' ? 'symfony_serializer' : 'native_php_serializer';
        return [
            'secret' => '%env(APP_SECRET)%',
            'router' => ['resource' => __DIR__ . '/routes.php', 'utf8' => true],
            'serializer' => ['enabled' => true],
            'property_access' => ['enabled' => true],
            'messenger' => [
                'default_bus' => 'commands',
                'buses' => ['commands' => $middleware, 'events' => $middleware],
                'serializer' => ['default_serializer' => "messenger.transport.{$serializer}"],
                'failure_transport' => 'failed',
                'transports' => [
                    'async' => $transport('async') + ['retry_strategy' => ['max_retries' => 2, 'delay' => 10]],
                    'reports' => $transport('reports') + ['retry_strategy' => ['service' => OwnRetryStrategy::class]],
                    'failed' => ['dsn' => 'doctrine://default?queue_name=failed', 'options' => ['use_notify' => false]],
                    'now' => 'sync://',
                ],
                'routing' => array_fill_keys([Task::class, Order::class, Notice::class, Secret::class], 'async')
                    + array_fill_keys([Row::class, Report::class], 'reports'),
            ] + (self::MAJOR_VERSION === 5 ? ['reset_on_message' => true] : []),
        ];
    }

    private function services(ContainerBuilder $container): void
    {
        $handler = 'messenger.message_handler';
        [$doctrine, $router] = [new Reference('doctrine'), new Reference('router')];
        $container->register('logger', NullLogger::class);
        $container->register(OwnRetryStrategy::class);
        $container->register(OwnSerializer::class);
        $container->register(CountingMiddleware::class);
        $container->register(Tenant::class)->addTag('kernel.reset', ['method' => 'reset']);
        $container->register(Listener::class)->addTag('kernel.event_subscriber');
        $container->register('app.query_log', QueryLog::class)->setArguments([new Reference(Listener::class)])->addTag('doctrine.middleware');
        $container->register(AppCommand::class)
            ->setArguments([$doctrine, $router, new Reference('commands'), new Reference('events')])
            ->addTag('console.command', ['command' => 'app']);
        $container->register(TaskHandler::class)->setArguments([$doctrine, new Reference(Tenant::class), $router])->addTag($handler);
        $container->register(RowHandler::class)->addTag($handler);
        $container->register(Handlers::class)
            ->addTag($handler, ['handles' => Order::class, 'method' => 'charge', 'from_transport' => 'async'])
            ->addTag($handler, ['handles' => Order::class, 'method' => 'receipt'])
            ->addTag($handler, ['handles' => Notice::class, 'method' => 'command', 'bus' => 'commands'])
            ->addTag($handler, ['handles' => Notice::class, 'method' => 'event', 'bus' => 'events'])
            ->addTag($handler, ['handles' => Report::class, 'method' => 'report'])
            ->addTag($handler, ['handles' => Secret::class, 'method' => 'secret', 'sign' => true]);
    }
}
