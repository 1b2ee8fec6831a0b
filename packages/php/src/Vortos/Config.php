<?php

declare(strict_types=1);

namespace Redrive\Vortos;

use Vortos\Messaging\Registry\ConsumerRegistry;
use Vortos\Messaging\Registry\TransportRegistry;
use Vortos\Messaging\Retry\RetryPolicy;

/** The `redrive.toml` that equals an application's Kafka consumers. */
final class Config
{
    /** Vortos's names for TLS settings, and librdkafka's. */
    private const TLS = [
        'ca_location' => 'ssl.ca.location',
        'certificate_location' => 'ssl.certificate.location',
        'key_location' => 'ssl.key.location',
    ];

    public function __construct(
        private readonly ConsumerRegistry $consumers,
        private readonly TransportRegistry $transports,
    ) {
    }

    public function toml(): string
    {
        $toml = "store = \"sqlite://redrive.db\"\n";
        foreach ($this->consumers->all() as $name => $consumer) {
            // An in-process consumer's handlers run when the event is dispatched.
            if (array_key_exists('kafka', $consumer) && ($consumer['inProcess'] ?? false) === false) {
                $toml .= $this->tables((string) $name, $consumer);
            }
        }
        return $toml;
    }

    /**
     * @param array{transport: string, groupId: string, parallelism?: int, retry?: array<string, mixed>,
     *     kafka?: array<string, mixed>, ...} $consumer
     */
    private function tables(string $name, array $consumer): string
    {
        $policy = RetryPolicy::fromArray($consumer['retry'] ?? []);
        $key = self::quote($name);
        $url = self::quote($this->url($consumer['transport'], $consumer['groupId']));
        $startsAtEnd = in_array($consumer['kafka']['autoOffsetResetPolicy'] ?? '', ['latest', 'largest', 'end'], true);
        $start = $startsAtEnd ? "\nstart = \"latest\"" : '';
        $concurrency = max(1, $consumer['parallelism'] ?? 1);
        $pipe = self::quote('php bin/console redrive:consume ' . escapeshellarg($name));
        $attempts = max(0, $policy->maxAttempts) + 1;
        return <<<TOML

            [sources.{$key}]
            url = {$url}
            format = "vortos"
            queue = {$key}{$start}

            [queues.{$key}]
            concurrency = {$concurrency}

            [handlers.{$key}]
            queue = {$key}
            pipe = {$pipe}
            timeout = "none"
            retry = { preset = "vortos", attempts = {$attempts} }   # for crashes only
            max_replays = {$policy->maxReplayLimit}

            TOML;
    }

    /** Passwords are left to variables, so that the file can be committed. */
    private function url(string $name, string $group): string
    {
        $transport = $this->transports->get($name);
        $sasl = $transport['security']['sasl'] ?? null;
        $tls = $transport['security']['ssl'] ?? [];
        $options = ['group' => $group];
        $secrets = '';
        if ($sasl !== null || $tls !== []) {
            $options['security.protocol'] = $sasl === null ? 'ssl' : 'sasl_ssl';
        }
        if ($sasl !== null) {
            $options += ['sasl.mechanism' => $sasl['mechanism'], 'sasl.username' => $sasl['username']];
            $secrets .= '&sasl.password=${KAFKA_PASSWORD}';
        }
        foreach (array_intersect_key(self::TLS, $tls) as $setting => $option) {
            $options[$option] = $tls[$setting];
        }
        if (($tls['verify_peer'] ?? true) === false) {
            $options['enable.ssl.certificate.verification'] = 'false';
        }
        if (array_key_exists('key_password', $tls)) {
            $secrets .= '&ssl.key.password=${KAFKA_KEY_PASSWORD}';
        }
        $hosts = str_replace(['kafka://', ' '], '', $transport['dsn']);
        $query = http_build_query($options, '', '&', PHP_QUERY_RFC3986);
        return "kafka://{$hosts}/{$transport['subscription']['topic']}?{$query}{$secrets}";
    }

    /** A JSON string is a TOML string too. */
    private static function quote(string $text): string
    {
        return json_encode($text, JSON_THROW_ON_ERROR | JSON_UNESCAPED_SLASHES | JSON_UNESCAPED_UNICODE);
    }
}
