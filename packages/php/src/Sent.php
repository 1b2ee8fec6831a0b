<?php

declare(strict_types=1);

namespace Redrive;

/** A message that the store has committed. */
final class Sent
{
    /** @param bool $duplicate A message with this key was there already, and the id is that one's. */
    public function __construct(public readonly string $id, public readonly bool $duplicate)
    {
    }
}
