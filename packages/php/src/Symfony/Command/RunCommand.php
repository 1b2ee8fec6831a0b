<?php

declare(strict_types=1);

namespace Redrive\Symfony\Command;

use Redrive\Symfony\Config\ConfigFile;
use Symfony\Component\Console\Command\Command;
use Symfony\Component\Console\Exception\RuntimeException;
use Symfony\Component\Console\Input\InputArgument;
use Symfony\Component\Console\Input\InputInterface;
use Symfony\Component\Console\Output\OutputInterface;

/**
 * Runs `redrive` with the variables that its config file names. Symfony may have them from `.env` files or its vault,
 * which no other program reads.
 *
 * @internal
 */
final class RunCommand extends Command
{
    public function __construct(private readonly ConfigFile $file, private readonly string $projectDir)
    {
        parent::__construct();
    }

    protected function configure(): void
    {
        $this->addArgument('arguments', InputArgument::IS_ARRAY, "Redrive's arguments, after --");
        $this->setHelp(
            "<info>%command.full_name% work</info>\n<info>%command.full_name% -- dead list --json</info>\n\n"
            . "It runs in the project's folder. The program is \$REDRIVE_BIN, or else redrive on the PATH.",
        );
    }

    protected function execute(InputInterface $input, OutputInterface $output): int
    {
        $variables = $this->file->variables() + getenv();
        /** @var list<string> $arguments */
        $arguments = $input->getArgument('arguments');
        $command = [$_SERVER['REDRIVE_BIN'] ?? 'redrive', ...$arguments];
        chdir($this->projectDir);
        // Taking this process's place gives Redrive the signals that are meant for it.
        if (function_exists('pcntl_exec')) {
            pcntl_exec('/usr/bin/env', $command, $variables);
        }
        $pipes = [];
        $process = proc_open($command, [STDIN, STDOUT, STDERR], $pipes, null, $variables);
        return $process === false ? throw new RuntimeException("Cannot start {$command[0]}.") : proc_close($process);
    }
}
