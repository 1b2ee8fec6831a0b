<?php

// Prints a message as Messenger's own PHP serializer writes it. The argument is `text`, `binary` or `failed`.

declare(strict_types=1);

namespace App;

use DateTimeImmutable;
use RuntimeException;
use Symfony\Component\Messenger as M;

require_once 'Symfony/Component/Messenger/autoload.php';

enum Status: string
{
    case Paid = 'paid';
}

final class Boom
{
    private int $order = 7;
    protected string $note = "kůň \"Blesk\" \\ d'Artagnan\n";
    public Status $status = Status::Paid;
    public array $more;

    public function __construct(public ?string $bytes)
    {
        $at = new DateTimeImmutable('2020-02-03 04:05:06 Europe/Prague');
        $this->more = [$at, $at, 'same' => $this->status, 'self' => $this, 'sum' => 1.5];
    }
}

$failure = [
    ...array_map(static fn (int $count) => new M\Stamp\RedeliveryStamp($count), [1, 2, 3, 0]),
    M\Stamp\ErrorDetailsStamp::create(new RuntimeException('no bank')),
    new M\Stamp\SentToFailureTransportStamp('async'),
];
$message = new Boom($argv[1] === 'binary' ? "\xff" : null);
$envelope = new M\Envelope($message, $argv[1] === 'failed' ? $failure : [new M\Stamp\BusNameStamp('bus')]);
echo (new M\Transport\Serialization\PhpSerializer())->encode($envelope)['body'];
