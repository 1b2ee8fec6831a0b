<?php

declare(strict_types=1);

namespace Redrive\Vortos;

use Symfony\Component\DependencyInjection\ContainerBuilder;
use Symfony\Component\DependencyInjection\Extension\Extension;
use Symfony\Component\DependencyInjection\Extension\ExtensionInterface;
use Vortos\Foundation\Contract\PackageInterface;
use Vortos\Messaging\Runtime\ConsumerRunner;

/** Adds the commands to a Vortos application, which finds this class through `extra.vortos` in composer.json. */
final class RedrivePackage extends Extension implements PackageInterface
{
    public function getContainerExtension(): ExtensionInterface
    {
        return $this;
    }

    public function getAlias(): string
    {
        return 'redrive';
    }

    public function build(ContainerBuilder $container): void
    {
    }

    /** @param array<array-key, mixed> $configs */
    public function load(array $configs, ContainerBuilder $container): void
    {
        // An application without Vortos's messaging may have installed the package for its client.
        if (!class_exists(ConsumerRunner::class)) {
            return;
        }
        $container->autowire(Config::class, Config::class);
        foreach ([ConsumeCommand::class, ConfigCommand::class] as $command) {
            $container->autowire($command, $command)->setPublic(true)->addTag('console.command');
        }
    }
}
