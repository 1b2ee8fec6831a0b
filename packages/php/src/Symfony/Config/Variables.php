<?php

declare(strict_types=1);

namespace Redrive\Symfony\Config;

use Closure;
use Symfony\Component\DependencyInjection\Exception\EnvNotFoundException;

/**
 * Writes Symfony's `%env(NAME)%` as Redrive's `${NAME}`, and remembers each variable that it has named.
 *
 * @internal
 */
final class Variables
{
    /** Stands on both sides of a variable's expression, such as `resolve:DATABASE_URL`. */
    public const MARK = "\0";

    /** @var array<string, string> */
    private array $named = [];

    /** @param Closure(string): mixed $getEnv The container's, which knows processors, defaults and the vault. */
    public function __construct(private readonly Closure $getEnv)
    {
    }

    /** The setting as the application sees it. It may be a secret. */
    public function value(string $setting): string
    {
        return self::replace($setting, strval(...), $this->read(...));
    }

    /** The setting as a config file has it. */
    public function text(string $setting): string
    {
        $literal = static fn (string $text): string => str_replace('${', '$${', $text);
        return self::replace($setting, $literal, fn (string $expression): string => $this->name($expression, false));
    }

    /** The same, as a part of a URL. */
    public function urlPart(string $setting): string
    {
        $variable = fn (string $expression): string => $this->name($expression, true);
        return self::replace($setting, rawurlencode(...), $variable);
    }

    /** @return array<string, string> */
    public function named(): array
    {
        return $this->named;
    }

    /** A value that Symfony computes from a variable gets a name of its own, which `redrive:run` sets. */
    private function name(string $expression, bool $isEncoded): string
    {
        $value = $isEncoded ? rawurlencode($this->read($expression)) : $this->read($expression);
        $plain = (string) preg_replace('/^.*:/', '', $expression);
        $computed = strtoupper((string) preg_replace('/\W+/', '_', ($isEncoded ? 'encoded:' : '') . $expression));
        $computed = $expression === $plain && !$isEncoded ? $plain : $computed;
        // Both are set, since the file may have been written where the choice fell otherwise.
        $this->named[$computed] = $value;
        try {
            $this->named[$plain] = $this->read($plain);
        } catch (EnvNotFoundException) {
            return "\${{$computed}}";
        }
        return '${' . ($this->named[$plain] === $value ? $plain : $computed) . '}';
    }

    private function read(string $expression): string
    {
        /** @var scalar|array<array-key, mixed>|null $value */
        $value = ($this->getEnv)($expression);
        return is_array($value) || is_bool($value) ? json_encode($value, JSON_THROW_ON_ERROR) : (string) $value;
    }

    /**
     * @param Closure(string): string $literal
     * @param Closure(string): string $variable
     */
    private static function replace(string $setting, Closure $literal, Closure $variable): string
    {
        $text = '';
        foreach (explode(self::MARK, $setting) as $place => $part) {
            $text .= $place % 2 === 0 ? $literal($part) : $variable($part);
        }
        return $text;
    }
}
