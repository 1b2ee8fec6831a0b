<?php

declare(strict_types=1);

namespace Redrive;

use RuntimeException;
use Throwable;

/** A send that was not confirmed. Its code is the reply's HTTP status, or 0 if there was no reply. */
final class SendException extends RuntimeException
{
    /** @param list<string> $stored The ids of the messages that `sendAll` had stored before it failed. */
    public function __construct(
        string $message,
        int $status = 0,
        ?Throwable $previous = null,
        public readonly array $stored = [],
    ) {
        parent::__construct($message, $status, $previous);
    }
}
