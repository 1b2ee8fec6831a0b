<?php

declare(strict_types=1);

namespace Redrive\Exception;

use RuntimeException;

/** The message is dropped on purpose. That is logged and counted. */
class Discard extends RuntimeException
{
}
