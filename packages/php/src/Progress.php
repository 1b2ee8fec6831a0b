<?php

declare(strict_types=1);

namespace Redrive;

/**
 * How far a message has come through a framework's handlers. It is kept as the message's checkpoint.
 *
 * A handler that has finished never runs again. One that has failed for good runs again only on a replay.
 *
 * @internal
 */
final class Progress
{
    /** Keeps the checkpoint within its 64 KiB, even if JSON escapes every byte of the error. */
    private const LONGEST_ERROR = 8000;

    /** @var list<string> */
    private array $finished = [];
    /** @var list<string> */
    private array $failed = [];
    /** @var array<array-key, int> How often each handler has thrown. */
    private array $throws = [];
    /** The failures of `$failed` together, under the first one's kind. */
    private ?Failure $failure = null;
    private bool $isExhausted = false;
    /** The one handler that the message is for, if it is not for all. */
    public ?string $target = null;

    public function __construct(private readonly Pipe $pipe, public readonly Message $message)
    {
        /**
         * @var array{finished?: list<string>, target?: ?string, replays: int, failed: list<string>,
         *     throws: array<array-key, int>, failure: ?array{string, string}, exhausted: bool}|scalar|null $saved
         */
        $saved = $message->checkpoint;
        // Another program may have handled the queue before, with checkpoints of its own.
        if (!is_array($saved) || !isset($saved['finished'])) {
            return;
        }
        $this->finished = $saved['finished'];
        $this->target = $saved['target'] ?? null;
        if ($saved['replays'] === $message->replays) {
            $this->failed = $saved['failed'];
            $this->throws = $saved['throws'];
            $this->failure = $saved['failure'] === null ? null : new Failure(...$saved['failure']);
            $this->isExhausted = $saved['exhausted'];
        }
    }

    public function isDue(string $handler): bool
    {
        return ($this->target ?? $handler) === $handler
            && !in_array($handler, $this->finished, true)
            && !in_array($handler, $this->failed, true);
    }

    public function throwsOf(string $handler): int
    {
        return $this->throws[$handler] ?? 0;
    }

    public function threw(string $handler): void
    {
        $this->throws[$handler] = $this->throwsOf($handler) + 1;
    }

    public function finished(string $handler): void
    {
        $this->finished[] = $handler;
    }

    /** @param bool $isExhausted Whether it used up its retries, as opposed to being refused one. */
    public function failed(string $handler, Failure $failure, bool $isExhausted): void
    {
        $this->failed[] = $handler;
        $this->isExhausted = $this->isExhausted || $isExhausted;
        $text = "{$handler}: {$failure->text}";
        if ($this->failure !== null) {
            $text = "{$this->failure->text}\nAlso failed: {$failure->kind} in {$text}";
        }
        $this->failure = new Failure($this->failure->kind ?? $failure->kind, substr($text, 0, self::LONGEST_ERROR));
    }

    /** Saves at once, so that a crash in the next handler repeats none of the earlier ones. */
    public function save(): void
    {
        $this->pipe->checkpoint($this->message, $this->checkpoint());
    }

    /**
     * Answers that a handler is to be tried again.
     *
     * @param int $retries How many more the framework allows it, this one included.
     * @param ?int $delayMs Null leaves the wait to the worker's policy.
     */
    public function retry(string $handler, Failure $failure, int $retries, ?int $delayMs = null): void
    {
        $this->pipe->answer(
            $this->message,
            Outcome::Retry,
            "{$handler}: {$failure->text}",
            $failure->kind,
            checkpoint: $this->checkpoint(),
            // The worker counts in 32 bits, and `PHP_INT_MAX` is a usual way to say "for ever".
            attempts: $this->message->attempt + min($retries, 1_000_000_000),
            delayMs: $delayMs,
        );
    }

    /** Answers with an error that is no one handler's. */
    public function fail(Outcome $outcome, Failure $failure): void
    {
        $this->pipe->answer($this->message, $outcome, $failure->text, $failure->kind, checkpoint: $this->checkpoint());
    }

    /**
     * Answers that no handler is left to try. The message is dead if any has failed.
     *
     * @param ?string $discard A reason to count it as discarded, and not as done.
     */
    public function end(?string $discard = null): void
    {
        if ($this->failure === null) {
            $this->pipe->answer($this->message, $discard === null ? Outcome::Done : Outcome::Discard, $discard);
            return;
        }
        $this->pipe->answer(
            $this->message,
            $this->isExhausted ? Outcome::Retry : Outcome::Permanent,
            $this->failure->text,
            $this->failure->kind,
            checkpoint: $this->checkpoint(),
            attempts: $this->message->attempt,
        );
    }

    /** @return array<string, mixed> */
    private function checkpoint(): array
    {
        return [
            'finished' => $this->finished,
            'target' => $this->target,
            'replays' => $this->message->replays,
            'failed' => $this->failed,
            'throws' => $this->throws,
            'failure' => $this->failure === null ? null : [$this->failure->kind, $this->failure->text],
            'exhausted' => $this->isExhausted,
        ];
    }
}
