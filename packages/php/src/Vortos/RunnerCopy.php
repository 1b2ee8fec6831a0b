<?php

declare(strict_types=1);

namespace Redrive\Vortos;

use LogicException;
use ReflectionProperty;
use Vortos\Messaging\Runtime\ConsumerRunner;

/**
 * A copy of the application's runner, whose collaborators can be read and replaced.
 *
 * The runner is final and has no setters. A copy keeps all that the container gave it: middleware, upcasters, the
 * services to reset, telemetry, and whatever a later version adds.
 *
 * @internal
 */
final class RunnerCopy
{
    /** The properties that are read or replaced. */
    private const PARTS = [
        'cache',
        'consumerLocator',
        'consumerRegistry',
        'deadLetterWriter',
        'handlerRegistry',
        'hookRunner',
        'logger',
        'replaySecret',
        'retryDecider',
        'tracer',
    ];

    public readonly ConsumerRunner $runner;

    public function __construct(private readonly ConsumerRunner $original)
    {
        // Before the first message is read, so that the worker stops and spends no attempt.
        foreach (self::PARTS as $name) {
            if (!property_exists($original, $name)) {
                throw new LogicException("this version of Vortos is not supported: its runner has no \${$name}");
            }
        }
        $this->runner = clone $original;
    }

    /** What the application's own runner has. */
    public function original(string $name): mixed
    {
        return (new ReflectionProperty(ConsumerRunner::class, $name))->getValue($this->original);
    }

    public function replace(string $name, object $collaborator): void
    {
        (new ReflectionProperty(ConsumerRunner::class, $name))->setValue($this->runner, $collaborator);
    }
}
