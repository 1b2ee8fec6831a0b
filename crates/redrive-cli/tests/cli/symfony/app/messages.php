<?php

// The application's messages, its stamp and its entity.

declare(strict_types=1);

namespace App;

use Doctrine\ORM\Mapping as ORM;
use Symfony\Component\Messenger\Stamp\StampInterface;

abstract class Labelled
{
    public function __construct(public string $label, public string $note = 'žluťoučký "kůň" \\ / %s')
    {
    }
}

/** The first word of its label says what its handler does. */
final class Task extends Labelled
{
}

/** A task that goes to the second transport. */
final class Report extends Labelled
{
}

/** It has two handlers. */
final class Order extends Labelled
{
}

/** It has a handler on each bus. */
final class Notice extends Labelled
{
}

/** From Symfony 7.4 it is signed. */
final class Secret extends Labelled
{
}

/** It has a batch handler. */
final class Row extends Labelled
{
}

final class SeenStamp implements StampInterface
{
    public function __construct(public int $times)
    {
    }
}

#[ORM\Entity]
#[ORM\Table(name: 'account')]
class Account
{
    public function __construct(
        #[ORM\Id]
        #[ORM\Column(type: 'string')]
        public string $name,
        #[ORM\Column(type: 'integer')]
        public int $balance,
    ) {
    }
}
