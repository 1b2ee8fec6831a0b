<?php

declare(strict_types=1);

namespace Redrive;

use Closure;
use InvalidArgumentException;
use Redrive\Exception\Discard;
use Redrive\Exception\Permanent;
use Redrive\Exception\RetryAfter;
use Redrive\Exception\Snooze;
use Throwable;

/** Runs PHP functions as a `pipe` handler. A function that returns is done, and one that throws is retried. */
final class Worker
{
    /** @var array<array-key, Closure(non-empty-list<Message>): void> By type. */
    private array $handlers = [];

    public function __construct(private readonly Pipe $pipe = new Pipe())
    {
    }

    /** @param callable(Message, Worker): mixed $handler */
    public function handle(string $type, callable $handler): self
    {
        return $this->add($type, function (array $messages) use ($handler): void {
            foreach ($messages as $message) {
                $error = null;
                try {
                    $handler($message, $this);
                } catch (Throwable $thrown) {
                    $error = $thrown;
                }
                $this->answer($message, $error);
            }
        });
    }

    /**
     * Takes all of a call's messages of this type at once. The handler's table needs `bulk` to get more than one.
     *
     * @param callable(non-empty-list<Message>, Worker): ?array<int, Throwable> $handler Returns the exception
     *     of each message that failed, under that message's index. The others are done.
     */
    public function handleBulk(string $type, callable $handler): self
    {
        return $this->add($type, function (array $messages) use ($handler): void {
            try {
                $errors = self::checked($handler($messages, $this), count($messages));
            } catch (Throwable $error) {
                // Any one of them may be the cause. When this process ends, the worker tries them in smaller calls.
                if (count($messages) > 1 && self::outcome($error) === null) {
                    $failure = Failure::of($error);
                    fwrite(STDERR, "{$failure->kind}: {$failure->text}\n");
                    exit(1);
                }
                $errors = array_fill(0, count($messages), $error);
            }
            foreach ($messages as $index => $message) {
                $this->answer($message, $errors[$index] ?? null);
            }
        });
    }

    /** Saves any JSON value of up to 64 KiB at once. Later attempts and replays find it in `Message::$checkpoint`. */
    public function checkpoint(Message $message, mixed $checkpoint): void
    {
        $this->pipe->checkpoint($message, $checkpoint);
    }

    /** Handles messages until the worker has no more for this process. */
    public function run(): void
    {
        while (($call = $this->pipe->read()) !== []) {
            foreach (self::byType($call) as $messages) {
                ($this->handlers[$messages[0]->type] ?? $this->unhandled(...))($messages);
            }
        }
    }

    /** @param Closure(non-empty-list<Message>): void $handler */
    private function add(string $type, Closure $handler): self
    {
        if (array_key_exists($type, $this->handlers)) {
            throw new InvalidArgumentException(
                "the type {$type} has a handler already; give the second a [handlers] table of its own",
            );
        }
        $this->handlers[$type] = $handler;
        return $this;
    }

    /**
     * @param list<Message> $call
     * @return array<array-key, non-empty-list<Message>>
     */
    private static function byType(array $call): array
    {
        $byType = [];
        foreach ($call as $message) {
            $byType[$message->type][] = $message;
        }
        return $byType;
    }

    /**
     * They are retried, since the next deploy may know the type.
     *
     * @param list<Message> $messages
     */
    private function unhandled(array $messages): void
    {
        foreach ($messages as $message) {
            $this->pipe->answer($message, Outcome::Retry, "no handler takes the type {$message->type}", 'unhandled');
        }
    }

    /**
     * An exception under a key that is no index would otherwise leave its message counted as done.
     *
     * @return array<array-key, Throwable>
     */
    private static function checked(mixed $errors, int $count): array
    {
        $isError = static fn (mixed $error, int|string $index): bool
            => $error instanceof Throwable && is_int($index) && $index >= 0 && $index < $count;
        if ($errors === null) {
            return [];
        }
        if (!is_array($errors) || count(array_filter($errors, $isError, ARRAY_FILTER_USE_BOTH)) < count($errors)) {
            throw new Permanent("a bulk handler must return nothing, or exceptions under their messages' indexes");
        }
        /** @var array<array-key, Throwable> */
        return $errors;
    }

    private function answer(Message $message, ?Throwable $error): void
    {
        if ($error === null) {
            $this->pipe->answer($message, Outcome::Done);
            return;
        }
        $failure = Failure::of($error);
        $afterMs = $error instanceof RetryAfter || $error instanceof Snooze ? $error->afterMs : null;
        $afterMs = $afterMs === null ? null : max(0, $afterMs);
        $outcome = self::outcome($error) ?? Outcome::Retry;
        $this->pipe->answer($message, $outcome, $failure->text, $failure->kind, $afterMs);
    }

    /** The outcome that an exception asks for, if it is one of Redrive's. */
    private static function outcome(Throwable $error): ?Outcome
    {
        return match (true) {
            $error instanceof Permanent => Outcome::Permanent,
            $error instanceof Discard => Outcome::Discard,
            $error instanceof Snooze => Outcome::Snooze,
            $error instanceof RetryAfter => Outcome::Retry,
            default => null,
        };
    }
}
