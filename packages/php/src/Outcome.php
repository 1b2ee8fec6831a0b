<?php

declare(strict_types=1);

namespace Redrive;

/** What is to follow an attempt. */
enum Outcome: string
{
    case Done = 'done';
    case Retry = 'retry';
    case Permanent = 'permanent';
    case Snooze = 'snooze';
    case Discard = 'discard';
}
