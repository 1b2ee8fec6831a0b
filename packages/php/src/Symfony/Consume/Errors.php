<?php

declare(strict_types=1);

namespace Redrive\Symfony\Consume;

use Redrive\Failure;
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
    /** The first exception that a handler threw names the failure. Other handlers' follow in the text. */
    public static function describe(Throwable $error): Failure
    {
        $wrapped = array_map(self::describe(...), self::wrapped($error));
        $first = array_shift($wrapped);
        if ($first !== null) {
            $other = static fn (Failure $failure): string => "\n\nAlso {$failure->kind}: {$failure->text}";
            return new Failure($first->kind, $first->text . implode('', array_map($other, $wrapped)));
        }
        $failure = Failure::of($error);
        $text = $failure->text;
        // PHP's own form of a trace shows arguments, which may be the payload.
        /** @var array{file?: string, line?: int, class?: string, type?: string, function: string} $frame */
        foreach ($error->getTrace() as $depth => $frame) {
            $place = isset($frame['file'], $frame['line']) ? "{$frame['file']}({$frame['line']})" : '[internal]';
            $text .= "\n#{$depth} {$place}: " . ($frame['class'] ?? '') . ($frame['type'] ?? '');
            $text .= "{$frame['function']}()";
        }
        return new Failure($failure->kind, $text);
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
