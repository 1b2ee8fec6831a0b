<?php

declare(strict_types=1);

namespace Redrive\Symfony\Consume;

use Symfony\Component\Messenger\Exception\DelayedMessageHandlingException;
use Symfony\Component\Messenger\Exception\HandlerFailedException;
use Symfony\Component\Messenger\Exception\StopWorkerExceptionInterface;
use Throwable;

/**
 * Reads the exceptions in which Messenger wraps those of handlers.
 *
 * @internal
 */
final class Errors
{
    /** The exception that names a failure: the first that a handler threw. */
    public static function cause(Throwable $error): Throwable
    {
        $wrapped = self::wrapped($error);
        return $wrapped === [] ? $error : self::cause($wrapped[0]);
    }

    public static function text(Throwable $error): string
    {
        $wrapped = self::wrapped($error);
        if ($wrapped !== []) {
            return implode("\n\n", array_map(self::text(...), $wrapped));
        }
        $text = "{$error->getMessage()}\n    at {$error->getFile()}:{$error->getLine()}\n{$error->getTraceAsString()}";
        for ($cause = $error->getPrevious(); $cause !== null; $cause = $cause->getPrevious()) {
            $text .= "\nCaused by: " . $cause::class . ": {$cause->getMessage()}";
        }
        return $text;
    }

    /** Messenger looks one level down for this, and only into its handlers' exceptions. */
    public static function stopsWorker(Throwable $error): bool
    {
        foreach ($error instanceof HandlerFailedException ? self::wrapped($error) : [$error] as $thrown) {
            if ($thrown instanceof StopWorkerExceptionInterface) {
                return true;
            }
        }
        return false;
    }

    /** @return list<Throwable> */
    private static function wrapped(Throwable $error): array
    {
        if (!$error instanceof HandlerFailedException && !$error instanceof DelayedMessageHandlingException) {
            return [];
        }
        // Messenger 6.4 gave the two one name.
        $oldName = $error instanceof HandlerFailedException ? 'getNestedExceptions' : 'getExceptions';
        /** @var callable(): array<Throwable> $getter */
        $getter = [$error, method_exists($error, 'getWrappedExceptions') ? 'getWrappedExceptions' : $oldName];
        return array_values($getter());
    }
}
