<?php

declare(strict_types=1);

namespace Redrive\Symfony\Transport;

use Doctrine\DBAL\Schema\AbstractAsset;

/**
 * Hides a PostgreSQL store from Doctrine's schema tools, which would drop tables that no entity maps.
 *
 * @internal
 */
final class SchemaFilter
{
    public function __invoke(string|AbstractAsset $asset): bool
    {
        // @mago-expect analysis:deprecated-method DBAL 3 has no other.
        return !str_starts_with(is_string($asset) ? $asset : $asset->getName(), 'redrive.');
    }
}
