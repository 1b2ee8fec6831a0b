<?php

declare(strict_types=1);

namespace Redrive\Symfony\Command;

use Redrive\Symfony\Config\ConfigFile;
use Symfony\Component\Console\Command\Command;
use Symfony\Component\Console\Input\InputArgument;
use Symfony\Component\Console\Input\InputInterface;
use Symfony\Component\Console\Input\InputOption;
use Symfony\Component\Console\Output\OutputInterface;

/** @internal */
final class ConfigCommand extends Command
{
    public function __construct(private readonly ConfigFile $file)
    {
        parent::__construct();
    }

    protected function configure(): void
    {
        $this->addArgument('transports', InputArgument::IS_ARRAY, 'Only these transports');
        $this->addOption('store', null, InputOption::VALUE_REQUIRED, "The store's URL, which may use \${VARIABLES}");
        $this->addOption('back', null, InputOption::VALUE_NONE, 'Print a file that gives messages back to Messenger');
        $this->setHelp('Save it in the project\'s folder: <info>%command.full_name% > redrive.toml</info>');
    }

    protected function execute(InputInterface $input, OutputInterface $output): int
    {
        /** @var list<string> $transports */
        $transports = $input->getArgument('transports');
        /** @var ?string $store */
        $store = $input->getOption('store');
        $text = $this->file->text($transports, $store, $input->getOption('back') === true);
        $output->write($text, false, OutputInterface::OUTPUT_RAW);
        return self::SUCCESS;
    }
}
