<?php

declare(strict_types=1);

namespace Redrive\Symfony\Transport;

use Doctrine\DBAL\Connection;
use Doctrine\Persistence\ConnectionRegistry;
use Redrive\Client;
use SensitiveParameter;
use Symfony\Component\Messenger\Exception\InvalidArgumentException;
use Symfony\Component\Messenger\Transport\Serialization\SerializerInterface;
use Symfony\Component\Messenger\Transport\TransportFactoryInterface;
use Symfony\Component\Messenger\Transport\TransportInterface;

/**
 * Makes the transports `redrive://CONNECTION` and `redrive://TOKEN@HOST:PORT`, which is `redrives://` over TLS.
 *
 * @internal
 * @implements TransportFactoryInterface<Transport>
 */
final class TransportFactory implements TransportFactoryInterface
{
    public function __construct(private readonly ?ConnectionRegistry $doctrine)
    {
    }

    /** @param array<array-key, mixed> $options */
    public function supports(#[SensitiveParameter] string $dsn, array $options): bool
    {
        return str_starts_with($dsn, 'redrive://') || str_starts_with($dsn, 'redrives://');
    }

    /** @param array<array-key, mixed> $options */
    public function createTransport(
        #[SensitiveParameter] string $dsn,
        array $options,
        SerializerInterface $serializer,
    ): TransportInterface {
        $url = parse_url($dsn);
        if ($url === false || !isset($url['host'])) {
            throw new InvalidArgumentException('Give redrive://CONNECTION or redrive://TOKEN@HOST:PORT as the DSN.');
        }
        $query = [];
        parse_str($url['query'] ?? '', $query);
        /** @var array<string, string> $options */
        $options = $query + $options;
        $token = $url['pass'] ?? $url['user'] ?? null;
        $known = $token === null ? ['queue', 'schema'] : ['queue'];
        foreach (array_diff(array_keys($options), $known, ['transport_name']) as $name) {
            $list = implode(' and ', $known);
            throw new InvalidArgumentException("This redrive:// transport has no option \"{$name}\", only {$list}.");
        }

        $isTls = str_starts_with($dsn, 'redrives:');
        if ($token !== null) {
            $origin = ($isTls ? 'https://' : 'http://') . $url['host'] . (isset($url['port']) ? ":{$url['port']}" : '');
            $client = new Client($origin . ($url['path'] ?? ''), rawurldecode($token));
        } elseif ($isTls || isset($url['port']) || $this->doctrine === null) {
            throw new InvalidArgumentException("Redrive's HTTP API needs its token: redrive://TOKEN@HOST:PORT.");
        } else {
            /** @var Connection $connection */
            $connection = $this->doctrine->getConnection($url['host']);
            $client = new SqlClient($connection, $options['schema'] ?? 'redrive');
        }
        return new Transport($client, $options['queue'] ?? $options['transport_name'] ?? 'default', $serializer);
    }
}
