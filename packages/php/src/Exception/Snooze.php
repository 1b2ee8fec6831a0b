<?php

declare(strict_types=1);

namespace Redrive\Exception;

use RuntimeException;

/** The message runs again after this time, or else the policy's backoff, and spends no attempt. */
class Snooze extends RuntimeException
{
    public function __construct(public readonly ?int $afterMs = null, string $message = '')
    {
        parent::__construct($message);
    }
}
