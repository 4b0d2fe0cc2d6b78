# Residual networks: He et al. 2015 (v1) and 2016 (v2), and Xie et al. 2017 (ResNeXt).

# A skip that has to change its shape, with the normalisation that v1 gives it.
block projection(units, stride) {
  conv units=units kernel=1 stride=stride norm=batch activation=none
}

# Two 3x3 convolutions, as in ResNet-18 and ResNet-34.
block resnet_basic(units, stride=1) {
  residual shortcut=projection {
    conv units=units stride=stride norm=batch
    conv units=units norm=batch activation=none
  }
  activation relu
}

# The bottleneck of ResNet-50. Its output is 4 times `units` wide.
block resnet_v1(units, stride=1) {
  residual shortcut=projection {
    conv units=units kernel=1 stride=stride norm=batch
    conv units=units norm=batch
    conv units=(4 * units) kernel=1 norm=batch activation=none
  }
  activation relu
}

# The same with normalisation and activation first, so that nothing lies on the skip.
block resnet_v2(units, stride=1) {
  residual {
    batchnorm
    activation relu
    conv units=units kernel=1 bias=false norm=batch
    conv units=units stride=stride bias=false norm=batch
    conv units=(4 * units) kernel=1 activation=none
  }
}

# A bottleneck twice as wide, split into groups. One that is narrow, or that `groups` does not
# divide, gets fewer.
block resnext(units, stride=1, groups=32) {
  let most = min(groups, max(1, units // 2))
  residual shortcut=projection {
    conv units=(2 * units) kernel=1 bias=false norm=batch
    conv units=(2 * units) stride=stride groups=(most if 2 * units % most == 0 else 2) bias=false
      norm=batch
    conv units=(4 * units) kernel=1 bias=false norm=batch activation=none
  }
  activation relu
}

# A whole network, one stage for each of `depths`. The defaults give ResNet-50.
block resnet(unit=resnet_v1, depths=[3, 4, 6, 3], units=64, pool=avg) {
  # Small images cannot spare the factor of 4 that the usual stem takes.
  if input.size > 64 {
    conv name=stem units=units kernel=7 stride=2 padding=same norm=batch
    maxpool size=3 stride=2 padding=same
  } else {
    conv name=stem units=units padding=same norm=batch
  }
  stack[len(depths)] name=stage index=stage {
    unit[depths[stage]] index=i units=(units * 2 ^ stage) stride=(2 if stage > 0 and i == 0 else 1)
  }
  if unit == resnet_v2 {
    batchnorm
    activation relu
  }
  globalpool mode=pool
}
