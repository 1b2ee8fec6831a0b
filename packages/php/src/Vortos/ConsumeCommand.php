<?php

declare(strict_types=1);

namespace Redrive\Vortos;

use Symfony\Component\Console\Attribute\AsCommand;
use Symfony\Component\Console\Command\Command;
use Symfony\Component\Console\Input\InputArgument;
use Symfony\Component\Console\Input\InputInterface;
use Symfony\Component\Console\Output\OutputInterface;
use Vortos\Messaging\Runtime\ConsumerRunner;

#[AsCommand(name: 'redrive:consume', description: "Run a consumer's handlers as Redrive's pipe command")]
final class ConsumeCommand extends Command
{
    public function __construct(private readonly ConsumerRunner $runner)
    {
        parent::__construct();
    }

    protected function configure(): void
    {
        $this->addArgument('consumer', InputArgument::REQUIRED, 'Its name, as for vortos:consume');
    }

    protected function execute(InputInterface $input, OutputInterface $output): int
    {
        (new Consumer($this->runner))->run((string) $input->getArgument('consumer'));
        return Command::SUCCESS;
    }
}
