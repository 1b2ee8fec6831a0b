<?php

declare(strict_types=1);

namespace Redrive\Vortos;

use Symfony\Component\Console\Attribute\AsCommand;
use Symfony\Component\Console\Command\Command;
use Symfony\Component\Console\Input\InputInterface;
use Symfony\Component\Console\Output\OutputInterface;

#[AsCommand(name: 'redrive:config', description: "Print the redrive.toml that equals the application's consumers")]
final class ConfigCommand extends Command
{
    public function __construct(private readonly Config $config)
    {
        parent::__construct();
    }

    protected function execute(InputInterface $input, OutputInterface $output): int
    {
        $output->write($this->config->toml(), options: OutputInterface::OUTPUT_RAW);
        return Command::SUCCESS;
    }
}
