<?php

declare(strict_types=1);

namespace Redrive\Symfony\Command;

use Psr\Container\ContainerInterface;
use Redrive\Message;
use Redrive\Outcome;
use Redrive\Pipe;
use Redrive\Symfony\Consume\Envelopes;
use Redrive\Symfony\Consume\Errors;
use Redrive\Symfony\Transport\Transport;
use Symfony\Component\Console\Command\Command;
use Symfony\Component\Console\Exception\InvalidArgumentException;
use Symfony\Component\Console\Input\InputArgument;
use Symfony\Component\Console\Input\InputInterface;
use Symfony\Component\Console\Output\OutputInterface;
use Symfony\Component\Messenger\Exception\TransportException;
use Symfony\Component\Messenger\Stamp\DelayStamp;
use Symfony\Component\Messenger\Stamp\RedeliveryStamp;
use Symfony\Component\Messenger\Stamp\SentToFailureTransportStamp;
use Symfony\Component\Messenger\Transport\Sender\SenderInterface;
use Symfony\Component\Messenger\Transport\Serialization\SerializerInterface;
use Throwable;

/**
 * The way back: a `pipe` command that sends each message to its transport, with the stamps that say which handlers are
 * done and how many retries are spent. Redrive could publish the payload itself, but that has neither.
 *
 * @internal
 */
final class ReturnCommand extends Command
{
    public function __construct(
        private readonly ContainerInterface $serializers,
        private readonly ContainerInterface $transports,
        private readonly ContainerInterface $failureTransports,
    ) {
        parent::__construct();
    }

    protected function configure(): void
    {
        $this->addArgument('transport', InputArgument::REQUIRED, 'The transport that the messages came from');
        $this->setHelp('This is the <info>pipe</info> command in the file of <info>redrive:config --back</info>.');
    }

    protected function execute(InputInterface $input, OutputInterface $output): int
    {
        $name = (string) $input->getArgument('transport');
        if (!$this->serializers->has($name)) {
            throw new InvalidArgumentException("Messenger has no transport \"{$name}\".");
        }
        if ($this->transports->get($name) instanceof Transport) {
            throw new InvalidArgumentException("The transport \"{$name}\" sends to Redrive; change its DSN first.");
        }
        /** @var SerializerInterface $serializer */
        $serializer = $this->serializers->get($name);
        [$pipe, $envelopes] = [new Pipe(), new Envelopes($serializer)];
        while (($messages = $pipe->read()) !== []) {
            foreach ($messages as $message) {
                try {
                    $this->send($message, $envelopes, $name);
                    $pipe->answer($message, Outcome::Done);
                } catch (Throwable $error) {
                    $failure = Errors::describe($error);
                    // An attempt spent on an outage would count as one of the message's retries.
                    $outcome = $error instanceof TransportException ? Outcome::Snooze : Outcome::Permanent;
                    $pipe->answer($message, $outcome, $failure->text, $failure->kind);
                    fwrite(STDERR, "Cannot give {$message->id} back to Messenger: {$failure->kind}\n");
                }
            }
        }
        return self::SUCCESS;
    }

    private function send(Message $message, Envelopes $envelopes, string $name): void
    {
        $envelope = $envelopes->decode($message)->withoutAll(DelayStamp::class);
        // An imported letter may be another transport's, since several share one failure transport.
        $name = $envelope->last(SentToFailureTransportStamp::class)?->getOriginalReceiverName() ?? $name;
        $envelope = $envelope->withoutAll(SentToFailureTransportStamp::class);
        $wasDead = $message->replays > 0 && $message->attempt === 1;
        if ($wasDead && !$this->failureTransports->has($name)) {
            throw new InvalidArgumentException("\"{$name}\" has no failure transport to take a dead letter");
        }
        /** @var SenderInterface $sender */
        $sender = $wasDead ? $this->failureTransports->get($name) : $this->transports->get($name);
        $stamps = $wasDead ? [new SentToFailureTransportStamp($name), new DelayStamp(0), new RedeliveryStamp(0)] : [];
        $sender->send($envelope->with(...$stamps));
    }
}
