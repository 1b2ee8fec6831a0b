<?php

// The console of the Vortos application. It loads the package as Vortos does, by the class that composer.json names.

declare(strict_types=1);

use Symfony\Component\Console\Application;
use Symfony\Component\DependencyInjection\ContainerBuilder;

const ROOT = __DIR__ . '/../../../../../..';

getenv('REDRIVE_TEST_VENDOR') || require ROOT . '/target/symfony/7.4/autoload.php';
$argv[1] = 'none';
require __DIR__ . '/vortos.php';

$container = new ContainerBuilder();
$manifest = json_decode(file_get_contents(ROOT . '/packages/php/composer.json'), true);
$package = new $manifest['extra']['vortos']['package']();
$package->build($container);
$container->registerExtension($package->getContainerExtension());
$container->loadFromExtension($package->getContainerExtension()->getAlias());
$services = [$runner, $consumers, $transports];
foreach ($services as $service) {
    $container->register($service::class)->setSynthetic(true)->setPublic(true);
}
$container->compile();
foreach ($services as $service) {
    $container->set($service::class, $service);
}

$console = new Application();
$console->addCommands(array_map($container->get(...), array_keys($container->findTaggedServiceIds('console.command'))));
$console->run();
