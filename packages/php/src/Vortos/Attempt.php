<?php

declare(strict_types=1);

namespace Redrive\Vortos;

use DateTimeImmutable;
use Psr\Log\LoggerInterface;
use Redrive\Failure;
use Redrive\Outcome;
use Redrive\Progress;
use Symfony\Component\DependencyInjection\ServiceLocator;
use Throwable;
use Vortos\Cache\Contract\AtomicCacheInterface;
use Vortos\Domain\Event\EventEnvelope;
use Vortos\Messaging\DeadLetter\DeadLetterWriter;
use Vortos\Messaging\Hook\HandlerOutcome;
use Vortos\Messaging\Hook\HookDescriptor;
use Vortos\Messaging\Hook\HookRegistry;
use Vortos\Messaging\Hook\HookRunner;
use Vortos\Messaging\Registry\HandlerRegistry;
use Vortos\Messaging\Retry\RetryDecider;
use Vortos\Messaging\Retry\RetryPolicy;
use Vortos\Messaging\ValueObject\ReceivedMessage;

/**
 * One attempt at one message. It follows the runner through hooks, and passes those on to the application's as they
 * would have come if the runner had made the retries itself.
 *
 * @internal
 */
final class Attempt
{
    private readonly RunnerLog $log;
    private readonly Claims $claims;
    private readonly NoTable $table;
    private readonly ?HookRunner $hooks;
    private readonly RetryDecider $decider;
    /** @var ?array{string, Failure, int, int} The arguments of `Progress::retry`. */
    private ?array $retry = null;
    private bool $hasReachedHandler = false;
    private ?Throwable $broken = null;
    public bool $isRejected = false;

    public function __construct(
        private readonly RunnerCopy $copy,
        private readonly string $consumer,
        private readonly RetryPolicy $policy,
        private readonly Progress $progress,
    ) {
        /** @var array{LoggerInterface, AtomicCacheInterface, ?HookRunner, RetryDecider} $own */
        $own = array_map($copy->original(...), ['logger', 'cache', 'hookRunner', 'retryDecider']);
        [$logger, $cache, $this->hooks, $this->decider] = $own;
        $this->log = new RunnerLog($logger);
        $this->claims = new Claims($cache, $progress->message->id);
        $this->table = new NoTable();
    }

    /** @param callable(ReceivedMessage): void $handle The runner's function for one record. */
    public function run(callable $handle): void
    {
        $this->aim();
        $this->copy->replace('logger', $this->log);
        $this->copy->replace('cache', $this->claims);
        $this->copy->replace('deadLetterWriter', new DeadLetterWriter($this->table, $this->log));
        $this->copy->replace('hookRunner', $this->relay());
        $this->copy->replace('handlerRegistry', $this->dueHandlers());
        try {
            $handle($this->received());
        } catch (Throwable $error) {
            // No handler's doing: the cache is down, for one, or a handler's service cannot be made.
            $this->broken = $error;
        }
        $this->answer();
    }

    private function answer(): void
    {
        $progress = $this->progress;
        if ($this->retry !== null) {
            $progress->retry(...$this->retry);
        } elseif ($this->broken !== null) {
            $progress->fail(Outcome::Retry, Failure::of($this->broken));
        } elseif ($this->hasReachedHandler) {
            $progress->end();
        } elseif ($this->isRejected) {
            $progress->fail(Outcome::Permanent, $this->log->last ?? new Failure('Vortos', 'it was rejected'));
        } elseif ($progress->target !== null && $progress->isDue($progress->target)) {
            $progress->fail(Outcome::Permanent, new Failure('Vortos', "it has no handler \"{$progress->target}\""));
        } else {
            $progress->end($progress->message->checkpoint === null ? 'the consumer has no handler for it' : null);
        }
    }

    /** Settles, once for each message, whether it is a replay for one handler. */
    private function aim(): void
    {
        $message = $this->progress->message;
        $secret = (string) $this->copy->original('replaySecret');
        $isOurReplay = $message->replays > (int) ($message->headers['x-vortos-global-replays'] ?? 0);
        // With no secret the runner does not apply its limit on replays, which Redrive has applied to its own.
        $this->copy->runner->setReplaySecret($isOurReplay ? '' : $secret);

        $target = $message->headers['x-vortos-target-handler'] ?? null;
        if ($target === null || $message->checkpoint !== null) {
            return;
        }
        // Any producer can write the header. It counts if Vortos signed it, or if it came with an imported letter.
        $signature = $message->headers['x-vortos-replay-sig'] ?? '';
        $isSigned = $secret !== '' && hash_equals(hash_hmac('sha256', $target, $secret), $signature);
        $this->progress->target = $isSigned || $isOurReplay ? $target : null;
        $this->progress->save();
    }

    private function received(): ReceivedMessage
    {
        $message = $this->progress->message;
        $headers = $message->headers;
        if (!array_key_exists('payload_type', $headers)) {
            // It was sent to Redrive directly, and the runner expects these of every producer.
            $headers += ['payload_type' => $message->type, 'event_id' => $message->key ?? $message->id];
            $headers += ['aggregate_id' => $message->orderKey ?? '', 'occurred_at' => $message->sentAt];
            $headers += ['correlation_id' => $message->id, 'causation_id' => '', 'trace_id' => ''];
        }
        /** @var ?\Vortos\Tracing\Contract\TracingInterface $tracer */
        $tracer = $this->copy->original('tracer');
        $tracer?->extractContext($headers);
        return new ReceivedMessage($message->id, $message->payload, $headers, $this->consumer, new DateTimeImmutable());
    }

    private function dueHandlers(): HandlerRegistry
    {
        /** @var HandlerRegistry $all */
        $all = $this->copy->original('handlerRegistry');
        if ($this->progress->message->checkpoint === null && $this->progress->target === null) {
            return $all;
        }
        $due = [];
        foreach ($all->allForConsumer($this->consumer) as $event => $handlers) {
            $due[$event] = array_filter($handlers, fn (array $one): bool => $this->progress->isDue($one['handlerId']));
        }
        return new HandlerRegistry([$this->consumer => $due]);
    }

    private function relay(): HookRunner
    {
        $hooks = [
            HookDescriptor::BEFORE_HANDLER => $this->beforeHandler(...),
            HookDescriptor::AFTER_HANDLER => $this->afterHandler(...),
            HookDescriptor::AFTER_CONSUME => $this->afterConsume(...),
        ];
        $descriptors = [];
        $factories = [];
        foreach ($hooks as $type => $hook) {
            $descriptors[$type] = [['hookType' => $type, 'serviceId' => $type, 'on' => HandlerOutcome::cases()]];
            $factories[$type] = static fn (): callable => $hook;
        }
        return new HookRunner(new HookRegistry($descriptors), new ServiceLocator($factories), $this->log);
    }

    private function beforeHandler(EventEnvelope $event, string $consumer, string $handler): void
    {
        if ($this->hasReachedHandler) {
            $this->progress->save();
        }
        $this->hasReachedHandler = true;
        if ($this->progress->throwsOf($handler) === 0) {
            $this->hooks?->runBeforeHandler($event, $consumer, $handler);
        }
    }

    private function afterHandler(
        EventEnvelope $event,
        string $consumer,
        string $handler,
        HandlerOutcome $outcome,
        int $_tries,
        float $latencyMs,
        ?Throwable $error,
    ): void {
        // The runner makes one try each time, so its own count is always 1.
        $tries = $this->progress->throwsOf($handler) + ($outcome === HandlerOutcome::DeadLettered ? 0 : 1);
        if ($error !== null && $outcome === HandlerOutcome::AttemptFailed) {
            $this->threw($handler, Failure::of($error), $tries);
        } elseif ($error !== null) {
            $this->progress->failed($handler, Failure::of($error), isExhausted: true);
        } elseif ($outcome === HandlerOutcome::DiscardedReplayLimit) {
            $failure = new Failure('Vortos', "it has been replayed more than {$this->policy->maxReplayLimit} times");
            $this->progress->failed($handler, $failure, isExhausted: false);
        } else {
            $this->progress->finished($handler);
        }
        $hasSucceeded = $outcome === HandlerOutcome::Succeeded;
        $outcome = $hasSucceeded && $tries > 1 ? HandlerOutcome::SucceededAfterRetries : $outcome;
        $this->hooks?->runAfterHandler($event, $consumer, $handler, $outcome, $tries, $latencyMs, $error);
        if ($hasSucceeded) {
            $this->claims->confirm();
        }
    }

    private function threw(string $handler, Failure $failure, int $tries): void
    {
        $this->progress->threw($handler);
        if (!$this->decider->shouldRetry($this->policy, $tries)) {
            return;
        }
        // Vortos's `maxAttempts` counts retries.
        $left = $this->policy->maxAttempts - $tries + 1;
        $this->retry = [$handler, $failure, $left, $this->decider->getDelayMs($this->policy, $tries)];
        // The runner is about to log a dead letter, and then that it could not be written.
        $this->log->isMuted = true;
        $this->table->isRefusing = true;
    }

    private function afterConsume(EventEnvelope $event, string $consumer, ?Throwable $error): void
    {
        $this->hooks?->runAfterConsume($event, $consumer, $error);
    }
}
