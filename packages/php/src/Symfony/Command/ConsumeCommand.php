<?php

declare(strict_types=1);

namespace Redrive\Symfony\Command;

use Redrive\Symfony\Consume\Session;
use Symfony\Component\Console\Exception\InvalidArgumentException;
use Symfony\Component\Console\Input\InputArgument;
use Symfony\Component\Console\Input\InputInterface;
use Symfony\Component\Console\Output\NullOutput;
use Symfony\Component\Console\Output\OutputInterface;
use Symfony\Component\Messenger\Command\ConsumeMessagesCommand;
use Symfony\Component\Messenger\RoutableMessageBus;

/**
 * `messenger:consume`, with its limits, resets, rate limiter and signals, reading from Redrive's pipe.
 *
 * @internal
 */
final class ConsumeCommand extends ConsumeMessagesCommand
{
    /** These choose among a transport's messages or keep them leased, which is Redrive's part. */
    private const UNUSED_OPTIONS = ['queues', 'all', 'exclude-receivers', 'keepalive'];

    /** @param list<mixed> $arguments The rest of those that Messenger's command has in this version. */
    public function __construct(private readonly Session $session, RoutableMessageBus $bus, array $arguments)
    {
        /** @var callable(mixed...): void $construct */
        $construct = parent::__construct(...);
        $construct($bus, $session, ...$arguments);
    }

    protected function configure(): void
    {
        parent::configure();
        $help = 'The transport whose serializer, handlers and retry strategy apply';
        $this->getDefinition()->setArguments([
            new InputArgument('receivers', InputArgument::IS_ARRAY | InputArgument::REQUIRED, $help),
        ]);
        $this->setHelp(
            'This is the <info>pipe</info> command of a handler in redrive.toml: see <info>redrive:config</info>. '
            . 'When it exits at a limit, Redrive starts another.',
        );
    }

    /** Stdin is the pipe, so nothing may ask a question. */
    protected function interact(InputInterface $input, OutputInterface $output): void
    {
    }

    protected function execute(InputInterface $input, OutputInterface $output): int
    {
        /** @var non-empty-list<string> $transports */
        $transports = $input->getArgument('receivers');
        if (count($transports) > 1) {
            throw new InvalidArgumentException('Give one transport. Each has a handler of its own in redrive.toml.');
        }
        foreach (self::UNUSED_OPTIONS as $option) {
            if ($input->hasParameterOption("--{$option}")) {
                throw new InvalidArgumentException("The option --{$option} has no effect under Redrive; leave it out.");
            }
        }
        if (stream_isatty(STDIN)) {
            throw new InvalidArgumentException('`redrive work` starts this command; see redrive:config.');
        }

        // The receiver does the sleeping, so that a message wakes it.
        /** @var numeric $sleep */
        $sleep = $input->getOption('sleep');
        $receiver = $this->session->open($transports[0], max(0.01, (float) $sleep));
        $input->setOption('sleep', 0);
        // The output is only a banner, which would come with every new process. Logs go their own way.
        $code = parent::execute($input, new NullOutput());
        $receiver->answerUnsettled();
        return $code;
    }
}
