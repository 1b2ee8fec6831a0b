<?php

declare(strict_types=1);

namespace Redrive\Symfony;

use Symfony\Component\DependencyInjection\Compiler\PassConfig;
use Symfony\Component\DependencyInjection\ContainerBuilder;
use Symfony\Component\HttpKernel\Bundle\Bundle;

/** Adds the `redrive:` commands and the `redrive://` transport. It has no settings: it reads Messenger's. */
final class RedriveBundle extends Bundle
{
    public function build(ContainerBuilder $container): void
    {
        // Before the passes that collect tagged commands, loggers and schema filters.
        $container->addCompilerPass(new RegisterServicesPass(), PassConfig::TYPE_BEFORE_OPTIMIZATION, 1);
    }
}
