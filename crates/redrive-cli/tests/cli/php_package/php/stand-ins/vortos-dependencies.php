<?php

// Stands in for the little that the package and the tests use of Symfony and Doctrine beside Vortos.

declare(strict_types=1);

namespace Symfony\Component\DependencyInjection {
    final class ServiceLocator
    {
        public function __construct(private array $factories)
        {
        }

        public function get(string $id): mixed
        {
            return $this->factories[$id]();
        }
    }
}

namespace Symfony\Component\Messenger {
    final class Envelope
    {
        public function __construct(private object $message)
        {
        }

        public function getMessage(): object
        {
            return $this->message;
        }
    }
}

namespace Doctrine\DBAL {
    abstract class Connection
    {
        abstract public function insert(string $table, array $data, array $types = []): int|string;
    }
}
