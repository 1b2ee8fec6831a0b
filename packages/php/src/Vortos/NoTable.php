<?php

declare(strict_types=1);

namespace Redrive\Vortos;

use Doctrine\DBAL\Connection;
use RuntimeException;

/**
 * The connection of Vortos's dead-letter writer. It writes nothing, since Redrive keeps the letter.
 *
 * When a write fails, the runner leaves the record for later: it calls no further handler, hook or dead-letter
 * transport. That is what a retry needs.
 *
 * @internal
 */
final class NoTable extends Connection
{
    public bool $isRefusing = false;

    public function __construct()
    {
    }

    public function insert(string $table, array $data, array $types = []): int
    {
        return $this->isRefusing ? throw new RuntimeException('the handler is to be retried') : 1;
    }
}
