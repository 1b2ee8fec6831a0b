<?php

return new Symfony\Component\Routing\RouteCollection();
