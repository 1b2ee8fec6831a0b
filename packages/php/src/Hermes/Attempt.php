<?php

declare(strict_types=1);

namespace Redrive\Hermes;

use DateTimeImmutable;
use Psr\Log\LoggerInterface;
use Redrive\Exception\Permanent;
use Redrive\Failure;
use Redrive\Message;
use Redrive\Outcome;
use Redrive\Pipe;
use Redrive\Progress;
use Throwable;
use Tomaj\Hermes\Handler\HandlerInterface;
use Tomaj\Hermes\Handler\RetryableHandlerInterface;
use Tomaj\Hermes\Message as HermesMessage;
use Tracy\Debugger;

/**
 * One attempt at one message, under Hermes's rules. Its log lines are Hermes's, so that searches for them still match.
 *
 * @internal
 */
final class Attempt
{
    private readonly Progress $progress;
    /** @var ?array{string, Failure, int} The arguments of `Progress::retry` for the handler with most retries left. */
    private ?array $retry = null;
    private ?string $discard = null;

    public function __construct(
        Pipe $pipe,
        private readonly Message $message,
        private readonly ?LoggerInterface $logger,
    ) {
        $this->progress = new Progress($pipe, $message);
    }

    /** @param list<HandlerInterface> $handlers */
    public function run(array $handlers): void
    {
        try {
            $message = $this->forHermes();
        } catch (Permanent $error) {
            $this->progress->fail(Outcome::Permanent, Failure::of($error));
            return;
        }
        $this->logStep('Start', $message);
        $due = array_filter(self::named($handlers), $this->progress->isDue(...), ARRAY_FILTER_USE_KEY);
        foreach ($due as $name => $handler) {
            $this->call($name, $handler, $message);
            if ($name !== array_key_last($due)) {
                $this->progress->save();
            }
        }
        if ($this->retry === null) {
            $this->progress->end($handlers === [] ? 'no handler is registered for its type' : $this->discard);
        } else {
            $this->progress->retry(...$this->retry);
        }
    }

    private function call(string $name, HandlerInterface $handler, HermesMessage $message): void
    {
        try {
            if ($this->logger !== null && method_exists($handler, 'setLogger')) {
                $handler->setLogger($this->logger);
            }
            $isHandled = $handler->handle($message);
        } catch (Throwable $error) {
            $this->report($handler, $message, $error);
            $this->failed($name, $handler, $message, $error);
            return;
        }
        $this->progress->finished($name);
        $this->discard ??= $isHandled ? null : "{$name} returned false";
        $this->logStep('End', $message);
    }

    private function failed(string $name, HandlerInterface $handler, HermesMessage $message, Throwable $error): void
    {
        $failure = Failure::of($error);
        // Hermes asks `canRetry` only through its interface. Without that, having the two methods is the opt-in.
        $hasOptedIn = method_exists($handler, 'canRetry') && method_exists($handler, 'maxRetry');
        $left = $hasOptedIn ? (int) $handler->maxRetry() - $message->getRetries() : 0;
        if ($left <= 0 || ($handler instanceof RetryableHandlerInterface && !$handler->canRetry($message, $error))) {
            $this->progress->failed($name, $failure, isExhausted: $hasOptedIn && $left <= 0);
        } elseif ($left > ($this->retry[2] ?? 0)) {
            $this->retry = [$name, $failure, $left];
        }
    }

    private function forHermes(): HermesMessage
    {
        $message = $this->message;
        /** @var mixed $payload */
        $payload = $message->json();
        $created = $message->headers['hermes-created'] ?? (new DateTimeImmutable($message->sentAt))->format('U.u');
        // Hermes gives a retry the time at which it fell due, which for one that starts now is now.
        $executeAt = $message->attempt > 1 && $message->checkpoint !== null
            ? microtime(true)
            : $message->headers['hermes-execute-at'] ?? null;
        return new HermesMessage(
            $message->type,
            is_array($payload) ? $payload : null,
            $message->key ?? $message->id,
            floatval($created),
            $executeAt === null ? null : floatval($executeAt),
            $message->attempt - 1,
        );
    }

    /**
     * Names them by class, and not by position, since a deploy may add a handler while a retry waits.
     *
     * @param list<HandlerInterface> $handlers
     * @return array<string, HandlerInterface>
     */
    private static function named(array $handlers): array
    {
        $named = [];
        $counts = [];
        foreach ($handlers as $handler) {
            $class = get_debug_type($handler);
            $count = $counts[$class] = ($counts[$class] ?? 0) + 1;
            $named[$count === 1 ? $class : "{$class}#{$count}"] = $handler;
        }
        return $named;
    }

    private function logStep(string $step, HermesMessage $message): void
    {
        $line = "{$step} handle message #{$message->getId()} ({$message->getType()})";
        $this->logger?->info($line, self::context($message));
    }

    private function report(HandlerInterface $handler, HermesMessage $message, Throwable $error): void
    {
        $this->logger?->error(
            sprintf('Handler %s throws exception - %s', $handler::class, $error->getMessage()),
            ['error' => $error, 'message' => self::context($message), 'exception' => $error],
        );
        if (class_exists(Debugger::class, false) && Debugger::isEnabled()) {
            Debugger::log($error, Debugger::EXCEPTION);
        }
    }

    /** @return array<string, mixed> */
    private static function context(HermesMessage $message): array
    {
        return [
            'id' => $message->getId(),
            'created' => $message->getCreated(),
            'type' => $message->getType(),
            'payload' => $message->getPayload(),
            'retries' => $message->getRetries(),
            'execute_at' => $message->getExecuteAt(),
        ];
    }
}
