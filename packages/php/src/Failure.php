<?php

declare(strict_types=1);

namespace Redrive;

use Throwable;

/**
 * An error as the worker records it.
 *
 * @internal
 */
final class Failure
{
    public function __construct(public readonly string $kind, public readonly string $text)
    {
    }

    /** It has no stack trace, whose arguments could show the payload. */
    public static function of(Throwable $error): self
    {
        $text = self::describe($error);
        for ($cause = $error->getPrevious(); $cause !== null; $cause = $cause->getPrevious()) {
            $text .= "\nCaused by: " . get_debug_type($cause) . ': ' . self::describe($cause);
        }
        // The name of an anonymous class holds a NUL and a path, which get_debug_type leaves out.
        return new self(get_debug_type($error), $text);
    }

    private static function describe(Throwable $error): string
    {
        return "{$error->getMessage()}\n    at {$error->getFile()}:{$error->getLine()}";
    }
}
