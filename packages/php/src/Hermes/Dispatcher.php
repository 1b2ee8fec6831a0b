<?php

declare(strict_types=1);

namespace Redrive\Hermes;

use DateTime;
use Psr\Log\LoggerInterface;
use Redrive\Outcome;
use Redrive\Pipe;
use Tomaj\Hermes\DispatcherInterface;
use Tomaj\Hermes\Handler\HandlerInterface;
use Tomaj\Hermes\Shutdown\ShutdownInterface;

/** Takes the place of Hermes's dispatcher in a worker script, which then is the `pipe` command. */
final class Dispatcher implements DispatcherInterface
{
    /** @var array<array-key, list<HandlerInterface>> By type. */
    private array $handlers = [];
    private readonly DateTime $startedAt;

    public function __construct(
        private readonly ?LoggerInterface $logger = null,
        private readonly ?ShutdownInterface $shutdown = null,
        private readonly Pipe $pipe = new Pipe(),
    ) {
        $this->startedAt = new DateTime();
    }

    public function registerHandler(string $type, HandlerInterface $handler): DispatcherInterface
    {
        return $this->registerHandlers($type, [$handler]);
    }

    /** @param array<HandlerInterface> $handlers */
    public function registerHandlers(string $type, array $handlers): DispatcherInterface
    {
        $this->handlers[$type] = [...$this->handlers[$type] ?? [], ...array_values($handlers)];
        return $this;
    }

    public function unregisterHandler(string $type, HandlerInterface $handler): DispatcherInterface
    {
        $isOther = static fn (HandlerInterface $known): bool => $known !== $handler;
        $this->handlers[$type] = array_values(array_filter($this->handlers[$type] ?? [], $isOther));
        return $this;
    }

    public function unregisterAllHandlers(): DispatcherInterface
    {
        $this->handlers = [];
        return $this;
    }

    /**
     * Handles messages until the worker has no more for this process, or a shutdown is asked for.
     *
     * @param array<int|string> $priorities Not used: the worker's sources say which priorities are read.
     */
    public function handle(array $priorities = []): void
    {
        for ($isFirst = true; ($call = $this->pipe->read()) !== []; $isFirst = false) {
            // A shutdown is how a deploy gets new code running, so the call goes to the process that replaces
            // this one. That process does not ask before its first call, or a shutdown could block all work.
            if (!$isFirst && $this->shutdown?->shouldShutdown($this->startedAt) === true) {
                $this->logger?->notice('Exiting hermes dispatcher - shutdown');
                foreach ($call as $message) {
                    $this->pipe->answer($message, Outcome::Snooze, 'Hermes was shut down', afterMs: 0);
                }
                return;
            }
            foreach ($call as $message) {
                (new Attempt($this->pipe, $message, $this->logger))->run($this->handlers[$message->type] ?? []);
            }
        }
    }
}
