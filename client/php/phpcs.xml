<?xml version="1.0"?>
<ruleset name="qd">
    <file>.</file>
    <file>../examples</file>
    <arg name="extensions" value="php"/>
    <rule ref="PSR12"/>
    <rule ref="Generic.PHP.RequireStrictTypes"/>
    <rule ref="Generic.Files.LineLength">
        <properties>
            <property name="lineLimit" value="110"/>
            <property name="absoluteLineLimit" value="110"/>
        </properties>
    </rule>
</ruleset>
