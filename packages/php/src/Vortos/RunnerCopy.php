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
    public readonly ConsumerRunner $runner;

    public function __construct(private readonly ConsumerRunner $original)
    {
        $this->runner = clone $original;
    }

    /** What the application's own runner has. */
    public function original(string $name): mixed
    {
        return self::property($name)->getValue($this->original);
    }

    public function replace(string $name, object $collaborator): void
    {
        self::property($name)->setValue($this->runner, $collaborator);
    }

    private static function property(string $name): ReflectionProperty
    {
        return property_exists(ConsumerRunner::class, $name)
            ? new ReflectionProperty(ConsumerRunner::class, $name)
            : throw new LogicException("this version of Vortos is not supported: its ConsumerRunner has no \${$name}");
    }
}
