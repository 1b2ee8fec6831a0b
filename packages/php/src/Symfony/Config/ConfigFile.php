<?php

declare(strict_types=1);

namespace Redrive\Symfony\Config;

use Closure;
use Symfony\Component\Console\Exception\InvalidArgumentException;
use Symfony\Component\Console\Exception\RuntimeException;
use Symfony\Component\HttpKernel\Kernel;

/**
 * Writes the redrive.toml that equals the application's Messenger configuration.
 *
 * @internal
 * @phpstan-import-type Settings from SettingsReader
 * @phpstan-import-type TransportSettings from SettingsReader
 */
final class ConfigFile
{
    private const SOURCES = ['doctrine', 'redis', 'rediss', 'valkey', 'valkeys', 'amqp', 'amqps'];
    private const DIRECT = ['redrive', 'redrives'];

    /** @var Settings */
    private readonly array $settings;
    private readonly Variables $variables;
    private readonly Urls $urls;

    /** @param Closure(string): mixed $getEnv */
    public function __construct(string $settings, Closure $getEnv, private readonly string $projectDir)
    {
        /** @var Settings $decoded */
        $decoded = unserialize((string) base64_decode($settings, true), ['allowed_classes' => false]);
        $this->settings = $decoded;
        $this->variables = new Variables($getEnv);
        $this->urls = new Urls($this->variables);
    }

    /** @return array<string, string> The value of each variable that a file may name. */
    public function variables(): array
    {
        $this->defaultStore();
        foreach ($this->settings['transports'] as $transport) {
            if (in_array($this->scheme($transport), self::SOURCES, true)) {
                $this->sources($transport);
            }
        }
        return $this->variables->named();
    }

    /**
     * @param list<string> $only The transports to take; none means all.
     * @param bool $isBack The handlers give messages back to Messenger, and there are no sources.
     */
    public function text(array $only, ?string $store, bool $isBack): string
    {
        foreach (array_diff($only, array_keys($this->settings['transports'])) as $name) {
            $known = implode(', ', array_keys($this->settings['transports']));
            throw new InvalidArgumentException("Messenger has no transport \"{$name}\". It has: {$known}.");
        }
        $store ??= $this->defaultStore();
        [$tables, $notes] = ['', ''];
        foreach ($this->settings['transports'] as $name => $transport) {
            [$name, $scheme] = [(string) $name, $this->scheme($transport)];
            if (($only !== [] && !in_array($name, $only, true)) || in_array($scheme, ['sync', 'in-memory'], true)) {
                continue;
            }
            if (!in_array($scheme, [...self::SOURCES, ...self::DIRECT], true)) {
                $notes .= "# Redrive does not read {$scheme}://, so keep messenger:consume for \"{$name}\".\n";
            } elseif ($transport['isFailure'] && $only === []) {
                $notes .= "# \"{$name}\" is a failure transport. Dead letters take its place.\n";
            } else {
                $tables .= $this->tables($name, $transport, $store, $isBack);
            }
        }
        if ($tables === '') {
            throw new RuntimeException('No transport here is one that Redrive reads: Doctrine, Redis or AMQP.');
        }
        $console = $this->console();
        return "# Written by redrive:config. `{$console} redrive:run work` runs it with the application's variables.\n"
            . $notes
            . (str_starts_with($store, 'sqlite:') ? "# Messages move into this file, so its disk must last.\n" : '')
            . 'store = ' . self::quote($store) . "\n{$tables}";
    }

    /** @param TransportSettings $transport */
    private function tables(string $name, array $transport, string $store, bool $isBack): string
    {
        $isDirect = in_array($this->scheme($transport), self::DIRECT, true);
        $queue = $isDirect ? $this->option($transport, 'queue') ?? $name : $name;
        $argument = preg_match('/^\w[\w.-]*$/D', $name) === 1 ? $name : escapeshellarg($name);
        $command = "{$this->console()} redrive:" . ($isBack ? 'return' : 'consume') . " {$argument}";
        $handler = [
            'queue' => self::quote($queue),
            'pipe' => self::quote($command),
            'env' => self::storeVariables($store),
        ];
        $concurrency = self::table('queues', $queue, ['concurrency' => '1']);
        if ($isBack) {
            return $concurrency . self::table('handlers', $name, $handler);
        }
        $handler += [
            'timeout' => '"none"',
            'retry' => $this->retry($transport['retry']),
            'bulk' => $transport['hasBatches'] ? '{ size = 1000, wait = "100ms" }' : null,
        ];
        $sources = '';
        foreach ($isDirect ? [] : $this->sources($transport) as $suffix => $source) {
            $sources .= self::table('sources', $name . $suffix, $source + ['queue' => self::quote($queue)]);
        }
        return $sources . $concurrency . self::table('handlers', $name, $handler);
    }

    /**
     * @param TransportSettings $transport
     * @return array<string, array<string, ?string>> By what follows the transport's name in each one's name.
     */
    private function sources(array $transport): array
    {
        $isDoctrine = $this->scheme($transport) === 'doctrine';
        // Before 6.3, Messenger wrote the table's times in PHP's zone, which the table does not name.
        $isLocal = version_compare(Kernel::VERSION, '6.3', '<') && date_default_timezone_get() !== 'UTC';
        $zone = $isDoctrine && $isLocal ? ['timezone' => date_default_timezone_get()] : [];
        $source = fn (array $more): array => [
            'url' => self::quote($this->urls->transport($transport['dsn'], $transport['options'] + $more + $zone)),
            'database' => $isDoctrine ? self::quote($this->urls->connection($this->connection($transport))) : null,
            'format' => '"symfony"',
            // With a type to fall back on, the source takes bodies that Messenger's serializers would not write.
            'type' => $transport['hasOwnSerializer'] ? '"message"' : null,
        ];
        // An AMQP transport may have several queues, and a source reads one.
        /** @var array{queues?: array<array-key, mixed>} $options */
        $options = array_replace_recursive($transport['options'], $this->query($transport));
        $sources = [];
        foreach (array_keys($options['queues'] ?? []) as $queue) {
            $sources['-' . (count($sources) + 1)] = $source(['queue' => $queue]);
        }
        return count($sources) > 1 ? $sources : ['' => $source([])];
    }

    /** @param ?list<int|float|string> $strategy */
    private function retry(?array $strategy): string
    {
        if ($strategy === null) {
            return '{ preset = "symfony" }  # for crashes; the transport\'s own strategy decides about exceptions';
        }
        $number = fn (int $place): float => floatval($this->variables->value((string) ($strategy[$place] ?? 0)));
        [$retries, $delay, $factor, $cap, $jitter] = array_map($number, range(0, 4));
        return sprintf(
            '{ preset = "symfony", attempts = %d, delay = "%dms", factor = %s, %sjitter = "%s" }',
            $retries + 1,
            $cap > 0 ? min($delay, $cap) : $delay,
            var_export($factor, true),
            $cap > 0 ? sprintf('max_delay = "%dms", ', $cap) : '',
            $jitter > 0 ? round($jitter * 100, 4) . '%' : 'none',
        );
    }

    /** The database that `redrive://` sends to; or else the application's, if that is PostgreSQL. */
    private function defaultStore(): string
    {
        $connection = $this->settings['connections'][$this->settings['defaultConnection']] ?? [];
        foreach ($this->settings['transports'] as $transport) {
            $dsn = $this->variables->value($transport['dsn']);
            if (!in_array($this->scheme($transport), self::DIRECT, true)) {
                continue;
            }
            // Only the server behind the API knows its store.
            if (str_contains($dsn, '@')) {
                return '${REDRIVE_STORE}';
            }
            $schema = $this->option($transport, 'schema');
            $connection = $this->connection($transport);
            $start = str_contains($this->variables->value((string) ($connection['url'] ?? '')), '?') ? '&' : '?';
            return $this->urls->connection($connection) . ($schema === null ? '' : "{$start}schema={$schema}");
        }
        return $this->urls->scheme($connection) === 'postgresql'
            ? $this->urls->connection($connection)
            : 'sqlite://redrive.db';
    }

    /** A handler does not inherit a variable that holds the store's URL, and the application needs its database. */
    private static function storeVariables(string $store): ?string
    {
        $match = [];
        $isVariable = preg_match('/^\$\{(?!REDRIVE_)(\w+)\}$/D', $store, $match) === 1;
        return $isVariable ? "{ {$match[1]} = \"{$store}\" }" : null;
    }

    /**
     * @param TransportSettings $transport
     * @return array<string, scalar>
     */
    private function connection(array $transport): array
    {
        $name = (string) parse_url($this->variables->value($transport['dsn']), PHP_URL_HOST);
        return $this->settings['connections'][$name]
            ?? throw new RuntimeException("Doctrine has no connection \"{$name}\", which a transport names.");
    }

    /** @param TransportSettings $transport */
    private function scheme(array $transport): string
    {
        $match = [];
        return preg_match('/^([a-z][\w+-]*):/', $this->variables->value($transport['dsn']), $match) ? $match[1] : '';
    }

    /** @param TransportSettings $transport */
    private function option(array $transport, string $name): ?string
    {
        /** @var ?scalar $value */
        $value = $this->query($transport)[$name] ?? $transport['options'][$name] ?? null;
        return $value === null ? null : $this->variables->value((string) $value);
    }

    /**
     * @param TransportSettings $transport
     * @return array<array-key, mixed>
     */
    private function query(array $transport): array
    {
        $query = [];
        parse_str((string) parse_url($this->variables->value($transport['dsn']), PHP_URL_QUERY), $query);
        return $query;
    }

    /** This very script, from the project's folder. */
    private function console(): string
    {
        $script = (string) realpath($_SERVER['SCRIPT_FILENAME']);
        $root = (string) realpath($this->projectDir) . '/';
        $script = str_starts_with($script, $root) ? substr($script, strlen($root)) : $script;
        return 'php ' . (preg_match('~^[\w./-]+$~D', $script) === 1 ? $script : escapeshellarg($script));
    }

    /** @param array<string, ?string> $settings Each as TOML, or null to leave it out. */
    private static function table(string $kind, string $name, array $settings): string
    {
        $lines = '';
        foreach ($settings as $key => $value) {
            $lines .= $value === null ? '' : "{$key} = {$value}\n";
        }
        $name = preg_match('/^[\w-]+$/D', $name) === 1 ? $name : self::quote($name);
        return $lines === '' ? '' : "\n[{$kind}.{$name}]\n{$lines}";
    }

    /** A JSON string is a TOML string. */
    private static function quote(string $text): string
    {
        return json_encode($text, JSON_THROW_ON_ERROR | JSON_UNESCAPED_SLASHES | JSON_UNESCAPED_UNICODE);
    }
}
