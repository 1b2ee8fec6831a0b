<?php

declare(strict_types=1);

namespace Redrive\Exception;

use RuntimeException;

/** Trying again cannot help: the message becomes a dead letter now. */
class Permanent extends RuntimeException
{
}
