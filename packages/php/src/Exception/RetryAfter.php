<?php

declare(strict_types=1);

namespace Redrive\Exception;

use RuntimeException;
use Throwable;

/** A failure whose retry waits at least this long. It spends an attempt, as any other exception does. */
class RetryAfter extends RuntimeException
{
    public function __construct(public readonly int $afterMs, string $message = '', ?Throwable $previous = null)
    {
        parent::__construct($message, 0, $previous);
    }
}
