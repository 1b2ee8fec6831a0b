<?php

// Answers with the fault that the request names, as a page of PHP's own making.

[$fault, $order] = explode(' ', file_get_contents('php://input'));
http_response_code(500);
if ($order > 100) {
    echo $undefined;
}
match ($fault) {
    'plain' => throw new DomainException("order $order is <closed>"),
    'previous' => throw new RuntimeException('cannot charge', 0, new LogicException('no card')),
    'memory' => ini_set('memory_limit', '8M') . str_repeat('x', $order << 24),
};
