<?php

// What the application needs of DoctrineBundle, which Debian does not have.

declare(strict_types=1);

namespace App;

use Doctrine\DBAL;
use Doctrine\ORM;
use Doctrine\Persistence\AbstractManagerRegistry;
use Doctrine\Persistence\Proxy;
use Symfony\Bridge\Doctrine\Messenger as Bridge;
use Symfony\Component\DependencyInjection\ContainerBuilder;
use Symfony\Component\DependencyInjection\Reference;
use Symfony\Component\Messenger\Bridge\Doctrine\Transport\DoctrineTransportFactory;

final class Registry extends AbstractManagerRegistry
{
    private ?ORM\EntityManager $manager = null;

    public function __construct(private DBAL\Connection $connection)
    {
        parent::__construct('ORM', ['default' => 'connection'], ['default' => 'manager'], 'default', 'default', Proxy::class);
    }

    public static function register(ContainerBuilder $container, string $url): void
    {
        $doctrine = new Reference('doctrine');
        $container->setParameter('doctrine.connections', ['default' => 'doctrine.dbal.default_connection']);
        $container->setParameter('doctrine.default_connection', 'default');
        $container->register('doctrine.dbal.default_connection', DBAL\Connection::class)
            ->setFactory([self::class, 'connect'])
            ->setArguments([['url' => $url], new Reference('app.query_log')]);
        $container->register('doctrine', self::class)
            ->setArguments([new Reference('doctrine.dbal.default_connection')])
            ->setPublic(true)
            ->addTag('kernel.reset', ['method' => 'reset']);
        $container->register('messenger.transport.doctrine.factory', DoctrineTransportFactory::class)
            ->setArguments([$doctrine])
            ->addTag('messenger.transport_factory');
        $container->register('messenger.middleware.doctrine_ping_connection', Bridge\DoctrinePingConnectionMiddleware::class)
            ->setArguments([$doctrine])
            ->setAbstract(true);
        $container->register(Bridge\DoctrineClearEntityManagerWorkerSubscriber::class)
            ->setArguments([$doctrine])
            ->addTag('kernel.event_subscriber');
    }

    public static function connect(array $parameters, DBAL\Driver\Middleware $log): DBAL\Connection
    {
        $parser = new DBAL\Tools\DsnParser(['postgres' => 'pdo_pgsql', 'sqlite' => 'pdo_sqlite']);
        $configuration = (new DBAL\Configuration())->setMiddlewares([$log]);
        return DBAL\DriverManager::getConnection($parser->parse($parameters['url']), $configuration);
    }

    public function reset(): void
    {
        $this->manager?->isOpen() ? $this->manager->clear() : $this->resetService('manager');
    }

    public function getAliasNamespace($alias): string
    {
        return $alias;
    }

    protected function getService($name): object
    {
        return $name === 'connection' ? $this->connection : $this->manager ??= new ORM\EntityManager(
            $this->connection,
            ORM\ORMSetup::createAttributeMetadataConfiguration([], true, 'var'),
        );
    }

    protected function resetService($name): void
    {
        $this->manager = null;
    }
}
