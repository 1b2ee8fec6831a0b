<?php

declare(strict_types=1);

namespace Redrive\Symfony\Config;

use Symfony\Component\Console\Exception\RuntimeException;

/**
 * Puts a transport's or a connection's settings together as one URL for the config file.
 *
 * @internal
 */
final class Urls
{
    private const CONNECTION_OPTIONS = ['unix_socket', 'sslmode', 'sslrootcert', 'sslcert', 'sslkey'];

    public function __construct(private readonly Variables $variables)
    {
    }

    /** @param array<array-key, mixed> $options Where the DSN has an option too, Messenger takes that one. */
    public function transport(string $dsn, array $options): string
    {
        $value = $this->variables->value($dsn);
        $given = array_map(
            static fn (string $pair): string => urldecode(explode('=', $pair)[0]),
            explode('&', explode('?', $value, 2)[1] ?? ''),
        );
        $pairs = array_diff_key(self::flatten($options), array_flip([...$given, 'transport_name']));
        return $this->variables->text($dsn) . $this->query($pairs, str_contains($value, '?') ? '&' : '?');
    }

    /** @param array<string, scalar> $parameters */
    public function scheme(array $parameters): string
    {
        $name = explode(':', $this->variables->value((string) ($parameters['url'] ?? $parameters['driver'] ?? '')))[0];
        return match (true) {
            str_contains($name, 'pgsql'), str_contains($name, 'postgres') => 'postgresql',
            str_contains($name, 'mysql'), $name === 'mariadb' => 'mysql',
            str_contains($name, 'sqlite') => 'sqlite',
            default => $name,
        };
    }

    /** @param array<string, scalar> $parameters */
    public function connection(array $parameters): string
    {
        $parts = array_map(strval(...), $parameters);
        $suffix = $this->variables->value($parts['dbname_suffix'] ?? '');
        $scheme = $this->scheme($parameters);
        if (isset($parts['url'])) {
            if ($suffix !== '' && $scheme !== 'sqlite') {
                throw new RuntimeException("Doctrine's dbname_suffix is set, so its URL names another database.");
            }
            return $this->variables->text($parts['url']);
        }
        if ($scheme === 'sqlite') {
            return 'sqlite:///' . $this->variables->text($parts['path'] ?? '');
        }
        $part = fn (string $before, string $name): string
            => isset($parts[$name]) ? $before . $this->variables->urlPart($parts[$name]) : '';
        return "{$scheme}://" . (isset($parts['user']) ? $part('', 'user') . $part(':', 'password') . '@' : '')
            . $this->variables->text($parts['host'] ?? 'localhost') . $part(':', 'port')
            . $part('/', 'dbname') . rawurlencode($suffix)
            . $this->query(array_intersect_key($parts, array_flip(self::CONNECTION_OPTIONS)), '?');
    }

    /** @param array<array-key, string> $pairs */
    private function query(array $pairs, string $start): string
    {
        $written = [];
        foreach ($pairs as $name => $value) {
            $name = strtr($this->variables->urlPart((string) $name), ['%5B' => '[', '%5D' => ']']);
            $written[] = "{$name}={$this->variables->urlPart($value)}";
        }
        return $written === [] ? '' : $start . implode('&', $written);
    }

    /**
     * Names nested options as PHP reads them from a query. An AMQP queue with no settings keeps its name.
     *
     * @param array<array-key, mixed> $options
     * @return array<string, string>
     */
    private static function flatten(array $options, ?string $within = null): array
    {
        $pairs = [];
        foreach (array_keys($options) as $key) {
            /** @var scalar|array<array-key, mixed>|null $value */
            $value = $options[$key];
            $name = $within === null ? (string) $key : "{$within}[{$key}]";
            $pairs += match (true) {
                is_array($value) => self::flatten($value, $name),
                is_bool($value) => [$name => $value ? 'true' : 'false'],
                default => $value === null ? [] : [$name => (string) $value],
            };
            if ($within === 'queues' && !$value) {
                $pairs[$name] = '';
            }
        }
        return $pairs;
    }
}
